//! Initialization between the entry point and `main`.

use core::arch::global_asm;
use core::ptr;

use strongroom_protocol::wire::enclosure::EnclosureMessage;

use crate::uart::Uart;
use crate::{cpu, enclosure, fault, heap, layout, mmu};

// The entry point and the vectors come before there is a stack to run Rust on.
global_asm!(
    include_str!("start.s"),
    start = sym start,
    exception = sym fault::exception,
    FLAT = const cpu::MSR_FLAT,
);

extern "C" fn start() -> ! {
    unsafe extern "C" {
        /// The compiler generates this wrapper of the image's `main`.
        fn main(argc: i32, argv: *const *const u8) -> i32;
    }

    Uart::ENCLOSURE.open();
    cpu::install_exception_vectors(layout::image_base());
    mmu::protect();
    heap::reset();
    // SAFETY: the stack, the statics and the heap are ready, and the arguments go unread.
    unsafe { main(0, ptr::null()) };
    enclosure::send_message(EnclosureMessage::Exit);
    loop {
        cpu::sleep();
    }
}

#[lang = "termination"]
trait Termination {}

impl Termination for () {}

#[lang = "start"]
fn run_main<T: Termination + 'static>(
    main: fn() -> T,
    _argc: isize,
    _argv: *const *const u8,
    _sigpipe: u8,
) -> isize {
    main();
    0
}
