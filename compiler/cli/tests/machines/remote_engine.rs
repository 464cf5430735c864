//! Tasks under a Docker Engine that does not share the files of this machine.
