use super::*;

#[test]
fn only_what_the_target_draws_on_counts() {
    let text = "ARG BASE=debian:13
FROM unused AS spare
RUN never
FROM builder AS Build
ENV HIDDEN=1
RUN make
COPY secret /
FROM ${BASE} AS base
ENV A=\"x y\" B='$A'
USER root
FROM base AS final
ARG BASE
env C $A ${BASE}
COPY --from=build /a /a
COPY --from=tools:1 /b /b
WORKDIR /srv
COPY --chown=dev [\"a b\", \"../c\", \".\"]
ADD --checksum=sha256:0 https://dl.example/a /a
USER dev:dev";
    let loaded =
        load(&[("docker/Dockerfile", text), ("docker/.dockerignore", "# note\n.env\n\n!keep")]);
    assert_eq!(
        facts(loaded.environment("final")),
        [
            "argument BASE -",
            "argument BASE debian:13",
            "baked A=x y",
            "baked B=$A",
            "baked C=x y debian:13",
            "copy docker/a b /srv/",
            "copy docker/c /srv/",
            "download https://dl.example/a true",
            "image builder",
            "image debian:13",
            "image tools:1",
            "run make false",
            "user dev",
        ]
    );
    assert_eq!(loaded.container("final").build.ignored, [".env", "!keep"]);
    assert_eq!(loaded.place(&loaded.environment("final").user), "docker/Dockerfile: USER dev:dev");
}

#[test]
fn lines_continue_and_here_documents_are_not_instructions() {
    let text = "FROM scratch\nRUN a \\\n# envc: waive egress-open -- why\n\n  b \"<<NO\"
RUN <<-'END' sh\nUSER dev\n# envc: waive nothing\n\tEND\nCOPY <<A /a\nFROM x\nA\n";
    assert_eq!(
        facts(load(&[("Dockerfile", text)]).environment("stage-0")),
        [
            "run <<-'END' sh\nUSER dev\n# envc: waive nothing\n\tEND true",
            "run a   b \"<<NO\" true",
            "waiver egress-open why",
        ]
    );
}

#[test]
fn directives_count_only_at_the_top() {
    let runs = |text| load(&[("Dockerfile", text)]).facts("stage-0", "run unread");
    assert_eq!(runs("# escape=`\nFROM a\nRUN b\\\nRUN c `\nd"), ["run b\\ true", "run c d true"]);
    assert_eq!(runs("\n# escape=`\nFROM a\nRUN b`\nRUN c"), ["run b` true", "run c true"]);
    assert_eq!(runs("# syntax=other.example/x\nFROM a\nINCLUDE b"), ["unread other.example/x"]);
}

#[test]
fn a_service_chooses_the_target_and_the_arguments() {
    let compose = "services: { app: { build: { target: dev, args: { TOKEN: $TOKEN } } } }";
    let dockerfile = "FROM a AS dev\nARG TOKEN\nENV T=$TOKEN\nFROM b\nUSER app";
    assert_eq!(
        load(&[("compose.yaml", compose), ("Dockerfile", dockerfile)])
            .facts("app", "image user argument baked"),
        ["argument TOKEN ${TOKEN}", "argument TOKEN -", "baked T=${TOKEN}", "image a"]
    );
    assert_refused(&[("compose.yaml", compose), ("Dockerfile", "FROM a")], "no such stage");
}

#[test]
fn every_stage_that_a_platform_chooses_counts() {
    let text = "FROM a AS on-amd64\nUSER dev\nFROM b AS on-armv7\nUSER 0
FROM on-$TARGETARCH$TARGETVARIANT AS last\nCOPY --parents src/./lib/a.c /app";
    assert_eq!(
        load(&[("Dockerfile", text)]).facts("last", "image user copy"),
        ["copy src/lib/a.c /app/lib/", "image a", "image b", "user root"]
    );
}
