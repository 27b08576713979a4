//! Boot has no heap, and the card resets its own after each job.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::unix::net::UnixStream;
use std::thread;

use strongroom_crypto::identity::{self, Identity};
use strongroom_crypto::tls::{self, TlsServer};
use strongroom_protocol::link::PAGE_BYTES;

use crate::pipe::{SocketTransport, make_card, make_party};

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    static FREED: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + layout.size());
        unsafe { System.dealloc(block, layout) }
    }
}

/// The bytes that `work` allocates and frees on this thread.
fn measure_heap_use(work: impl FnOnce()) -> (usize, usize) {
    let before = (ALLOCATED.get(), FREED.get());
    work();
    (ALLOCATED.get() - before.0, FREED.get() - before.1)
}

#[test]
fn boot_needs_no_heap() {
    let used = measure_heap_use(|| {
        assert!(identity::self_test());
        let identity = Identity::derive(&[1; 32], &identity::measure(b"image"));
        assert!(Identity::from_bytes(&identity.to_bytes()).is_some());
    });
    assert_eq!(used, (0, 0));
}

#[test]
fn pages_do_not_allocate_and_session_frees_everything() {
    let (party_end, card_end) = UnixStream::pair().unwrap();
    let party = thread::spawn(move || {
        let mut transport = SocketTransport(party_end);
        let mut session =
            tls::connect(&mut transport, &make_party(), &make_card().attestation(), &[5; 32])
                .unwrap();
        let page = *session.read_page(&mut transport).unwrap();
        session.write_page(&mut transport, &page).unwrap();
    });
    let (allocated, freed) = measure_heap_use(|| {
        let mut transport = SocketTransport(card_end);
        let (mut session, _) =
            TlsServer::new(&make_card(), &[4; 32]).accept(&mut transport).unwrap();
        let used = measure_heap_use(|| {
            session.write_page(&mut transport, &[7; PAGE_BYTES]).unwrap();
            assert_eq!(*session.read_page(&mut transport).unwrap(), [7; PAGE_BYTES]);
        });
        assert_eq!(used, (0, 0));
    });
    party.join().unwrap();
    assert!(allocated > 0);
    assert_eq!(allocated, freed);
    // Another test's thread could have been the one to fill rustls's only static that holds heap.
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}
