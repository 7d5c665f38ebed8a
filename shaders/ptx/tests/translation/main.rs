//! The translator, through its public interface.

mod interface;
mod refusals;
