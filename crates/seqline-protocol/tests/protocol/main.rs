//! The wire's fixtures, the rules for values, and their properties.

mod frames;
mod properties;
mod values;
