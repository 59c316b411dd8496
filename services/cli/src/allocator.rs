//! The allocator. Under load, mimalloc saves a gateway a sixth of its CPU.

use std::ffi::c_long;

use mimalloc::{MiMalloc, option_set, sys::mi_option_arena_reserve};

/// By default it maps a gibibyte at a time, all of which counts against a limit on the process.
const STEP_KIB: c_long = 32 * 1024;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// The loader calls this, because the standard library allocates before `main`.
#[used]
#[expect(
    unsafe_code,
    reason = "the section holds function pointers, and this one only sets a number"
)]
#[unsafe(link_section = ".init_array")]
static CONFIGURE: extern "C" fn() = configure;

extern "C" fn configure() {
    option_set(mi_option_arena_reserve, STEP_KIB);
}
