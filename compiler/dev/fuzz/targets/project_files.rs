#![no_main]
envc_fuzz::target!(PROJECT_FILES);
