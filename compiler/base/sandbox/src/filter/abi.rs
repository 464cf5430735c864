//! The two ways in which a program can call this processor's kernel. Each has its own numbers.

#[cfg(target_arch = "aarch64")]
use syscalls::{aarch64 as native, arm as compat32};
#[cfg(target_arch = "x86_64")]
use syscalls::{x86 as compat32, x86_64 as native};

const IS_ARM: bool = cfg!(target_arch = "aarch64");
/// 32-bit Arm has these far beyond its table.
const ARM_PRIVATE: [(u32, &str); 4] = [
    (0xf_0001, "breakpoint"),
    (0xf_0002, "cacheflush"),
    (0xf_0005, "set_tls"),
    (0xf_0006, "get_tls"),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Abi {
    Native,
    /// The 32-bit ABI, which any program can use.
    Compat32,
}

impl Abi {
    /// As `seccomp_data` has it.
    pub(crate) fn id(self) -> u32 {
        match (self, IS_ARM) {
            (Self::Native, false) => 0xc000_003e,
            (Self::Compat32, false) => 0x4000_0003,
            (Self::Native, true) => 0xc000_00b7,
            (Self::Compat32, true) => 0x4000_0028,
        }
    }

    pub(super) fn oci_name(self) -> &'static str {
        match (self, IS_ARM) {
            (Self::Native, false) => "SCMP_ARCH_X86_64",
            (Self::Compat32, false) => "SCMP_ARCH_X86",
            (Self::Native, true) => "SCMP_ARCH_AARCH64",
            (Self::Compat32, true) => "SCMP_ARCH_ARM",
        }
    }

    pub(crate) fn pointer_size(self) -> usize {
        if self == Self::Native { 8 } else { 4 }
    }

    pub(crate) fn name(self, number: u32) -> Option<&'static str> {
        match self {
            Self::Native => native::Sysno::new(number as usize).map(|call| call.name()),
            Self::Compat32 => compat32::Sysno::new(number as usize).map(|call| call.name()),
        }
    }

    /// In the order of their numbers.
    pub(super) fn calls(self) -> impl Iterator<Item = (u32, &'static str)> {
        let last = native::Sysno::last().id().max(compat32::Sysno::last().id()).cast_unsigned();
        let table = (0..=last).filter_map(move |number| Some((number, self.name(number)?)));
        table.chain(ARM_PRIVATE.into_iter().filter(move |_| IS_ARM && self == Self::Compat32))
    }
}
