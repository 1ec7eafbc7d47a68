//! Model calls for guests that never hold a key.

#![forbid(unsafe_code)]
