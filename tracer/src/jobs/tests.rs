//! Jobs from records made for the purpose.
