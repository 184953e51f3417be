//! The model on records made for the purpose.
