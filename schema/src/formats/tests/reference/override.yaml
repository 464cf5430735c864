services:
  overridden:
    command: [new]
    environment:
      CHANGED: "2"
      REMOVED: !reset null
      EMPTIED:
    extra_hosts: { b.example: 192.0.2.2 }
    volumes:
      - { type: bind, source: ./new, target: /host, read_only: true }
    ports: ["2:2"]
    cap_add: !override [KILL]
    networks: { outer: {} }
    privileged: !reset null

  part:
    cap_add: [KILL]
