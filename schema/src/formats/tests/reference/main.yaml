include:
  - lib/part.yaml

x-first: &first
  user: first
  cap_add: [NET_RAW]
x-second: &second
  user: second
  pid: host

services:
  merged:
    <<: [*first, *second]
    image: merged
    cap_add: [KILL]
    command: sh -c 'echo "a b" $$HOME'
    ports:
      - 25:25
      - "[::1]:80:81/udp"
      - { target: 90, published: "90", host_ip: 127.0.0.1 }
    networks: [inner, outer]
    secrets: [key]
    tmpfs: /scratch

  loosely-written:
    image: "loose"# No space before this comment.
    cap_add: [
      KILL,
    ]
    command: "echo hello!, a
    b"

  variables:
    image: variables
    env_file: app.env
    environment:
      BOTH: written
      DEFAULT: ${UNSET:-a}/${EMPTY:-b}/${EMPTY-c}/${SET:-d}
      ALTERNATE: ${UNSET:+a}/${EMPTY:+b}/${EMPTY+c}/${SET:+d}
      NESTED: ${UNSET:-${ALSO_UNSET:-$SET}}x
      BRACES: ${UNSET:-{"a":1}} ${SET:?needed}
      DOLLARS: $$SET $ 5$ $(date)
      DERIVED:
      RAW:
      NUMBER: 1.5
    volumes:
      - ${WHERE}:/kept:ro
      - ~/.ssh:/ssh
      - $PWD/../up:/up
      - /anonymous
      - data:/data

  extending:
    extends: { file: lib/base.yaml, service: base }
    privileged: false
    cap_add: [KILL]
    devices: ["/dev/null:/dev/a"]
    environment: { BOTH: extending }
    volumes: ["./own:/host:ro"]

  replacing:
    extends: extending
    volumes: !override ["./only:/only"]
    cap_add: !reset []

  overridden:
    image: overridden
    command: [old, words]
    environment: { KEPT: "1", CHANGED: "1", REMOVED: "1", EMPTIED: "1" }
    extra_hosts: ["a.example:192.0.2.1"]
    volumes: ["/:/host", "./kept:/kept"]
    ports: ["1:1"]
    cap_add: [BPF]
    networks: [inner]
    privileged: true
    user: kept

networks:
  inner: { internal: true }
  outer: { name: given }
volumes:
  data:
secrets:
  key: { file: ./key.txt }
