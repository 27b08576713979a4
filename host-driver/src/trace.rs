//! Counts and traces the frames that the host observes.
//!
//! Responses are recorded when the card requests them, so the trace does not depend on thread
//! scheduling. The obliviousness tests rely on that when they compare traces.

use std::fmt;
use std::io::{self, BufWriter, Write};

use strongroom_protocol::link::{Channel, SpillId};
use strongroom_protocol::wire::{FRAME_BYTES, FrameHeader, HEADER_BYTES};

/// Bytes of one job's frames, padding included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkStats {
    /// Into the card.
    pub bytes_in: u64,
    /// Out of the card.
    pub bytes_out: u64,
}

pub struct TrafficRecorder<'a> {
    stats: LinkStats,
    trace: Option<BufWriter<&'a mut (dyn Write + Send)>>,
}

/// The source or destination of a frame, other than the card.
#[derive(Clone, Copy)]
enum Endpoint {
    Host,
    Party(Channel),
    Spill(SpillId),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host => write!(formatter, "host"),
            Self::Party(Channel::CARD) => write!(formatter, "card"),
            Self::Party(channel) => write!(formatter, "party{}", channel.0),
            Self::Spill(spill) => write!(formatter, "spill{}", spill.0),
        }
    }
}

impl<'a> TrafficRecorder<'a> {
    pub fn new(trace: Option<&'a mut (dyn Write + Send)>) -> Self {
        Self { stats: LinkStats::default(), trace: trace.map(BufWriter::new) }
    }

    /// Records `request`, followed by the responses that it requires.
    pub fn record_request(&mut self, request: FrameHeader) -> io::Result<()> {
        let frame_size = request.frame_bytes();
        match request {
            FrameHeader::Accept => {
                self.record_outbound(Endpoint::Host, frame_size, format_args!("accept"))?;
                self.record_inbound(Endpoint::Host, HEADER_BYTES, format_args!("accepted"))
            }
            FrameHeader::Send { channel, .. } => {
                self.record_outbound(Endpoint::Party(channel), frame_size, format_args!("tls"))
            }
            FrameHeader::RequestRecords { channel, count } => {
                let party = Endpoint::Party(channel);
                self.record_outbound(party, frame_size, format_args!("ask {count}"))?;
                (0..count)
                    .try_for_each(|_| self.record_inbound(party, FRAME_BYTES, format_args!("tls")))
            }
            FrameHeader::Store { spill, page, .. } => self.record_outbound(
                Endpoint::Spill(spill),
                frame_size,
                format_args!("page {page}"),
            ),
            FrameHeader::RequestPages { spill, first, count } => {
                let spill = Endpoint::Spill(spill);
                self.record_outbound(spill, frame_size, format_args!("ask {count}"))?;
                (first..first.saturating_add(count)).try_for_each(|page| {
                    self.record_inbound(spill, FRAME_BYTES, format_args!("page {page}"))
                })
            }
            FrameHeader::Discard { spill } => {
                self.record_outbound(Endpoint::Spill(spill), frame_size, format_args!("discard"))
            }
            FrameHeader::Announce { .. } => {
                self.record_outbound(Endpoint::Host, frame_size, format_args!("contract"))
            }
            FrameHeader::RetainSpill { spill } => {
                self.record_outbound(Endpoint::Spill(spill), frame_size, format_args!("keep"))
            }
            FrameHeader::BindModel { spill, .. } => {
                self.record_outbound(Endpoint::Spill(spill), frame_size, format_args!("model"))
            }
            FrameHeader::Log { .. } => {
                self.record_outbound(Endpoint::Host, frame_size, format_args!("log"))
            }
            FrameHeader::Sync => {
                self.record_outbound(Endpoint::Host, frame_size, format_args!("sync"))?;
                self.record_inbound(Endpoint::Host, HEADER_BYTES, format_args!("synced"))
            }
            FrameHeader::LoadReceipt { run } => {
                self.record_outbound(Endpoint::Host, frame_size, format_args!("recall {run}"))?;
                self.record_inbound(Endpoint::Host, FRAME_BYTES, format_args!("receipt"))
            }
            FrameHeader::BindStream { spill, .. } => {
                self.record_outbound(Endpoint::Spill(spill), frame_size, format_args!("stream"))
            }
            FrameHeader::StorePartyRecords { channel, spill, count } => {
                let party = Endpoint::Party(channel);
                self.record_outbound(
                    Endpoint::Spill(spill),
                    frame_size,
                    format_args!("deposit {count} from {party}"),
                )
            }
            FrameHeader::DispatchStage { stage, partition_count } => self.record_outbound(
                Endpoint::Host,
                frame_size,
                format_args!("post {stage} in {partition_count}"),
            ),
            FrameHeader::Report { .. } => {
                self.record_outbound(Endpoint::Host, frame_size, format_args!("report"))
            }
            FrameHeader::WaitForEvent => {
                self.record_outbound(Endpoint::Host, frame_size, format_args!("wait"))?;
                self.record_inbound(Endpoint::Host, FRAME_BYTES, format_args!("news"))
            }
            FrameHeader::Finish { .. } => {
                self.record_outbound(Endpoint::Host, frame_size, format_args!("finish"))?;
                self.record_inbound(Endpoint::Host, HEADER_BYTES, format_args!("closed"))?;
                self.trace.as_mut().map_or(Ok(()), Write::flush)
            }
            FrameHeader::Accepted { .. }
            | FrameHeader::Response { .. }
            | FrameHeader::Synced
            | FrameHeader::Assigned(_)
            | FrameHeader::Shutdown
            | FrameHeader::Stopped
            | FrameHeader::Closed => Ok(()),
        }
    }

    pub fn get_stats(&self) -> LinkStats {
        self.stats
    }

    fn record_outbound(
        &mut self,
        endpoint: Endpoint,
        frame_size: usize,
        description: fmt::Arguments,
    ) -> io::Result<()> {
        self.stats.bytes_out += frame_size as u64;
        self.trace
            .as_mut()
            .map_or(Ok(()), |trace| writeln!(trace, "{endpoint} out {frame_size} {description}"))
    }

    fn record_inbound(
        &mut self,
        endpoint: Endpoint,
        frame_size: usize,
        description: fmt::Arguments,
    ) -> io::Result<()> {
        self.stats.bytes_in += frame_size as u64;
        self.trace
            .as_mut()
            .map_or(Ok(()), |trace| writeln!(trace, "{endpoint} in {frame_size} {description}"))
    }
}
