//! Both stores: crashes, outages, restores, upgrades, erasure and several nodes.

pub mod chaos;
pub mod clocks;
pub mod copies;
pub mod crashes;
pub mod disk;
pub mod formats;
pub mod outages;
pub mod postgres;
pub mod restores;
pub mod retention;
pub mod secrets;
pub mod upgrades;
