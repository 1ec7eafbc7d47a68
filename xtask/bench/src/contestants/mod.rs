pub(crate) mod floors;
pub(crate) mod jsonrpsee;
pub(crate) mod rmcp;
pub(crate) mod tarpc;
pub(crate) mod tenure;

pub(crate) const PEERS: &[&str] = &["jsonrpsee", "tarpc", "rmcp"];
