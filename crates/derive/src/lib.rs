//! The Module derive of tealight.
