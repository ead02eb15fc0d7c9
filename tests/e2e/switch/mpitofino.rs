//! What `--protocol mpitofino` refuses.

use crate::common::{assert_fails, wiresum};

#[test]
fn what_mpitofino_cannot_do_is_refused_with_the_reason() {
    let switch = "switch --protocol mpitofino --engine afxdp --listen";
    for (arguments, message) in [
        (format!("{switch} 127.0.0.1:0 --key-file key"), "has no key"),
        (format!("{switch} 192.0.2.1:9471"), "give --open"),
        (
            format!("{switch} 127.0.0.1:0 --upstream 127.0.0.1:1"),
            "cannot be stacked",
        ),
        (format!("{switch} 127.0.0.1:4791"), "--listen names another"),
        (
            "switch --protocol mpitofino --listen 127.0.0.1:0".to_owned(),
            "use --engine afxdp or dpdk",
        ),
    ] {
        assert_fails(&mut wiresum(&arguments), 2, message);
    }
}
