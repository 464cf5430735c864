#![no_main]
envc_fuzz::target!(DOCKERFILE);
