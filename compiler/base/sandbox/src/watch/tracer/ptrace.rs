//! The requests that the tracer makes about a stopped thread. None allocates.

use std::io;

use libc::c_long;

use crate::checked;

/// The C libraries differ in the type of these, and in which they have.
pub(super) const CONTINUE: c_long = 7;
pub(super) const UNTIL_RETURN: c_long = 24;
pub(super) const SEIZE: c_long = 0x4206;
pub(super) const LISTEN: c_long = 0x4208;

/// `ptrace_syscall_info`, as it is at a filter's stop.
#[derive(Default)]
#[repr(C)]
pub(super) struct SyscallInfo {
    _kind: u32,
    pub(super) arch: u32,
    pub(super) instruction_pointer: u64,
    _stack_pointer: u64,
    pub(super) number: u64,
    pub(super) args: [u64; 6],
    pub(super) mark: u32,
}

pub(super) fn syscall_info(thread: i32) -> io::Result<SyscallInfo> {
    const GET_SYSCALL_INFO: c_long = 0x420e;
    let mut info = SyscallInfo::default();
    // SAFETY: the kernel writes at most as many bytes as it is told.
    unsafe { ptrace(GET_SYSCALL_INFO, thread, size_of::<SyscallInfo>(), &raw mut info as usize) }?;
    Ok(info)
}

/// Three 32-bit words of the thread's memory.
pub(super) fn three_words(thread: i32, address: u32) -> io::Result<[u64; 3]> {
    const PEEK: c_long = 2;
    let two_at = |address| {
        let mut words = 0_u64;
        // SAFETY: the kernel writes 8 bytes.
        unsafe { ptrace(PEEK, thread, address, &raw mut words as usize) }.map(|()| words)
    };
    let (front, back) = (two_at(address as usize)?, two_at(address as usize + 4)?);
    Ok([front & u64::from(u32::MAX), front >> 32, back >> 32])
}

#[cfg(target_arch = "x86_64")]
const SET_REGISTER: c_long = 6;

/// Sets the number and the first arguments of a 32-bit call.
#[cfg(target_arch = "x86_64")]
pub(super) fn set_call(thread: i32, call: [u64; 4]) -> io::Result<()> {
    use libc::{ORIG_RAX, RBX, RCX, RDX};
    [ORIG_RAX, RBX, RCX, RDX].into_iter().zip(call).try_for_each(|(register, value)| {
        request(SET_REGISTER, thread, 8 * register as usize, value as usize)
    })
}

/// Only `socketcall` is ever replaced, and Arm does not have it.
#[cfg(target_arch = "aarch64")]
pub(super) fn set_call(_: i32, _: [u64; 4]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Makes the call that `thread` is stopped in return `result`, and do nothing.
#[cfg(target_arch = "x86_64")]
pub(super) fn skip(thread: i32, result: i64) -> io::Result<()> {
    request(SET_REGISTER, thread, 8 * libc::ORIG_RAX as usize, usize::MAX)?;
    request(SET_REGISTER, thread, 8 * libc::RAX as usize, result as usize)
}

/// Makes the call that `thread` is stopped in return `result`, and do nothing.
#[cfg(target_arch = "aarch64")]
pub(super) fn skip(thread: i32, result: i64) -> io::Result<()> {
    const GET_REGISTERS: c_long = 0x4204;
    const SET_REGISTERS: c_long = 0x4205;
    const GENERAL: usize = 1;
    const CALL_NUMBER: usize = 0x404;
    let transfer = |request, set, bytes: &mut [u8]| {
        let mut part = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel keeps within `part`, which is `bytes`.
        unsafe { ptrace(request, thread, set, &raw mut part as usize) }.map(|()| part.iov_len)
    };
    transfer(SET_REGISTERS, CALL_NUMBER, &mut (-1_i32).to_le_bytes())?;
    let mut registers = [0; size_of::<libc::user_regs_struct>()];
    let size = transfer(GET_REGISTERS, GENERAL, &mut registers)?;
    // A 32-bit program has fewer and narrower registers.
    let width = if size == registers.len() { 8 } else { 4 };
    registers[..width].copy_from_slice(&result.to_le_bytes()[..width]);
    transfer(SET_REGISTERS, GENERAL, &mut registers[..size]).map(drop)
}

/// For the requests that take only numbers.
pub(super) fn request(request: c_long, thread: i32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: none of them touches this process's memory.
    unsafe { ptrace(request, thread, address, data) }
}

/// # Safety
///
/// What `request` takes as a pointer must be valid for it.
unsafe fn ptrace(request: c_long, thread: i32, address: usize, data: usize) -> io::Result<()> {
    let thread = c_long::from(thread);
    // SAFETY: the caller has seen to that.
    checked(unsafe { libc::syscall(libc::SYS_ptrace, request, thread, address, data) }).map(drop)
}
