//! Modules, layers, losses and weight files of tealight.
