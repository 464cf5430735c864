//! A machine that has a seccomp listener already, as WSL2 does with mirrored networking.

/// Perl that takes the numbers of `seccomp` and `fcntl`. It becomes its other arguments, below a
/// filter that allows every call and whose listener stays open.
pub(crate) const BELOW_LISTENER: &str = "$code = pack q(SCCL), 6, 0, 0, 0x7fff0000;
    $program = pack q(S x6 P), 1, $code;
    ($listener = syscall 0 + shift, 1, 8, $program) >= 0 or die qq(no listener: $!);
    syscall 0 + shift, $listener, 2, 0;
    exec @ARGV";
