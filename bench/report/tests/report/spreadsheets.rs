//! Numbers and rows as spreadsheets write them.

use wiresum_report::{Decimal, Results};

use crate::harness::{assert_refused, report, report_with};
use crate::samples::*;

#[test]
fn whole_numbers_may_be_written_as_floats_unless_that_is_ambiguous() {
    for table in [
        "workers,bytes,mean_us\n2.0,32.0,1.5\n",
        "workers;bytes;mean_us\n2,0;32,00;1,5\n",
        "workers,bytes,mean_us\n2e0,3.200000000000000000e+01,1.5\n",
    ] {
        assert_eq!(report(table).unwrap().rows(), ["run|2|32 B|1.50"]);
    }
    assert_refused("bytes,mean_us\n32.5,1\n", 2, "not a whole number");
    assert_refused("bytes,mean_us\n1e30,1\n", 2, "not a whole number");
    assert_refused("bytes;mean_us\n32.000;1\n", 2, "thousands separator");
    assert_refused("bytes,mean_us\n\"1,000\",1\n", 2, "thousands separator");
}

#[test]
fn grouped_thousands_are_read_only_where_the_decimal_mark_is_known() {
    let expected = ["run||1 KiB|1658.00", "run||32 B|950.50"];
    for table in [
        "bytes;mean_us\n1.024;1.658\n32;950,5\n",
        "bytes\tmean_us\n1,024\t1,658\n32\t950.5\n",
        "bytes,mean_us\n\"1,024\",\"1,658.00\"\n32,950.5\n",
        "bytes;mean_us\n1 024;1\u{202f}658\n32;950,5\n",
    ] {
        assert_eq!(report(table).unwrap().rows(), expected, "{table}");
    }
    let printed = report("bytes,mean_us\n32,7.891\n64,12.000\n").unwrap();
    assert_eq!(printed.rows(), ["run||32 B|7.89", "run||64 B|12.00"]);

    let open = "bytes;mean_us\n32;950\n64;1.658\n";
    for table in [open, &open.replace(';', ","), &open.replace('.', ",")] {
        assert_refused(table, 3, "--decimal");
    }
    for (decimal, time) in [(Decimal::Point, "1.66"), (Decimal::Comma, "1658.00")] {
        let mut results = Results::default();
        results.decimal = Some(decimal);
        let report = report_with(results, &[("run.csv", open.as_bytes())], false);
        assert_eq!(report.unwrap().rows()[1], format!("run||64 B|{time}"));
    }
    assert_refused("bytes;mean_us\n4;1.5\n8;2,5\n", 3, "mark is a point");
    assert_refused("bytes;mean_us\n4;1,5\n8;1.23.4\n", 3, "mark is a comma");
}

#[test]
fn a_row_that_sums_up_others_is_refused() {
    for row in [
        "Total,10,64,2.75",
        "TOTAL:,,,2.75",
        "Average,5,32,1.375",
        "U280 Max,8,32,1.5",
        "Grand Total",
    ] {
        assert_refused(&format!("{CSV}{row}\n"), 4, "looks like a summary");
    }
    assert_refused("run,bytes,mean_us\nTotal,9,9\n1,4,1\n", 2, "\"Total\"");
    let table = "name,bytes,mean_us\na,32,1.25\na,64,1.5\n";
    for rows in [
        ",96,2.75\n",
        "Yhteensä,96,2.75\nb,4,1\n",
        "Keskiarvo,48,1.375\n",
    ] {
        assert_refused(&format!("{table}{rows}"), 4, "the sum or the average");
    }
    assert_refused("bytes,mean_us\n32,1.25\n64,1.5\n96,2.75\n", 4, "the sum");
}

#[test]
fn results_that_only_resemble_summaries_are_read() {
    for table in [
        "op,bytes,mean_us\nsum,4,1\nmax,8,1\nmin,12,1\n",
        "name,bytes,mean_us\ntotal,4,1\ntotal,8,1\ntotal,16,1\n",
        "name,bytes,mean_us\nU280,32,1\nXeon Max,32,2\nEPYC,32,1.5\n",
        "format_version,bytes,mean_us\n1,4,1\n1,8,2\n1,12,3\n",
    ] {
        assert_eq!(report(table).unwrap().rows().len(), 3, "{table}");
    }
}
