//! The table of the requests that a door has in flight.
