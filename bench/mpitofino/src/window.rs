//! How far a rank sends ahead of its results. Nothing is sent again, so all must fit every ring.

use wiresum_protocol::mpitofino::{MESSAGE_PACKETS, WINDOW, window_for};

/// In packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Whole messages.
    pub in_flight: usize,
    /// The longest message. All ranks must have the same, so only the switch can shorten it.
    pub message: usize,
}

impl Window {
    /// From what the switch has granted, and the ring in which this rank's NIC takes the results.
    pub fn new(granted: Option<usize>, ring_frames: Option<usize>) -> Window {
        let granted = granted.map_or(WINDOW, |packets| packets.clamp(1, WINDOW));
        let own = ring_frames.map_or(WINDOW, |frames| window_for(frames, 1));
        // With two, one is on its way while the other is answered.
        let message = (granted / 2).clamp(1, MESSAGE_PACKETS);
        let in_flight = own.clamp(message, granted) / message * message;
        if in_flight < WINDOW {
            let host = if own < granted {
                "this rank"
            } else {
                "the switch"
            };
            tracing::warn!(
                "only {in_flight} of {WINDOW} packets can be in flight, which slows longer calls, as \
                 the receive ring of {host}'s NIC is small; enlarge it with `ethtool -G`"
            );
        }
        Window { in_flight, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fits_both_rings_and_holds_a_message_that_only_the_switch_shortens() {
        for (granted, ring_frames, in_flight, message) in [
            (None, None, 256, 64),
            (None, Some(384), 256, 64),
            (None, Some(256), 128, 64),
            (None, Some(80), 64, 64),
            (Some(192), Some(256), 128, 64),
            (Some(192), Some(4096), 192, 64),
            (Some(170), None, 128, 64),
            (Some(43), Some(4096), 42, 21),
            (Some(0), None, 1, 1),
            (Some(usize::MAX), None, 256, 64),
        ] {
            assert_eq!(
                Window::new(granted, ring_frames),
                Window { in_flight, message }
            );
        }
    }
}
