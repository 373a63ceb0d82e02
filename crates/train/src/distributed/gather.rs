//! Giving every worker the numbers of all, for a loss that needs the whole batch.

use tealight_core::Result;
use tealight_core::internal::{Endpoint, Reservation};

use super::agree;

/// The received bytes, the words made of them, and what is then made of the words.
const COPIES: usize = 3;

/// Every worker's words by rank, with the memory that they take. If one worker has failed, all do.
pub(crate) fn gather_words(
    endpoint: &Endpoint,
    topic: &str,
    own: Result<Vec<u32>>,
) -> Result<(Vec<Vec<u32>>, Reservation)> {
    let transport = endpoint.transport();
    let (own, len) = match own {
        Ok(words) => {
            (Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())), Ok(4 * words.len()))
        }
        Err(error) => (Vec::new(), Err(error)),
    };
    let bytes: usize = agree(transport, topic, len)?.into_iter().sum();
    let mut room = None;
    let reserved = Reservation::on_host(COPIES * bytes).map(|own| room = Some(own));
    agree(transport, topic, reserved)?;
    let words = |bytes: Vec<u8>| {
        Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes))
    };
    let all = transport.gather(own)?.into_iter().map(words).collect();
    Ok((all, room.ok_or(tealight_core::Error::WorkerLeft)?))
}
