//! The packed kernel against its scalar twin and the dense kernel.
