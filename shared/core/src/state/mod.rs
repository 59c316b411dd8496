//! The durable records, and what passes between the rules and the store.

mod delivery;
mod gateway;
mod schedule;
mod sentinel;
mod session;
mod storage;
mod task;
mod turn;

pub use delivery::{Account, Delivery, Doubt, Purpose, Sending};
pub use gateway::{Gateway, Life};
pub use schedule::Schedule;
pub use sentinel::{Phase, Sentinel};
pub use session::{Session, SessionWork};
pub use storage::{Changes, Loaded, Needs, Receipt, Recovery, Snapshot};
pub use task::{Cancel, Task, Work};
pub use turn::{Key, Turn, TurnState, Wait};
