//! Printing a model's metrics on a file.

use std::fmt;

use serde_json::{Map, Value, json};
use wiresum_data::DataFile;
use wiresum_trainer::model::{ClassMetrics, Metrics, Model};

use super::rows::json_labels;
use crate::failure::Failure;
use crate::output;

pub(super) fn print(model: &Model, file: &mut DataFile, json: bool) -> Result<(), Failure> {
    let metrics = model.metrics(file, |note| tracing::info!("{note}"));
    let metrics = metrics.map_err(|error| {
        // The reader takes a file that is lined up with a model for train's test file.
        let message = error.to_string().replace("--test-labels", "--labels");
        Failure::new(error.is_usage(), message)
    })?;
    if !json {
        return output::print(Text(&metrics));
    }
    let figure = |&(name, value): &(&str, Option<f64>)| (name.into(), json!(value));
    let mut fields: Map<_, _> = metrics.overall.iter().map(figure).collect();
    fields.insert("rows".into(), metrics.rows.into());
    let class = |(class, label): (&ClassMetrics, String)| {
        json!({
            "label": label.parse::<Value>().ok(),
            "rows": class.rows,
            "precision": class.precision,
            "recall": class.recall,
            "f1": class.f1,
            "auc": class.auc,
        })
    };
    if !metrics.classes.is_empty() {
        let classes = metrics.classes.iter().zip(json_labels(model));
        fields.insert("classes".into(), classes.map(class).collect());
    }
    output::print_json(&fields)
}

struct Text<'a>(&'a Metrics);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figure = |value: Option<f64>| match value {
            None => "-".into(),
            Some(value) if value == 0.0 || (1e-3..1e9).contains(&value.abs()) => {
                format!("{value:.6}")
            }
            Some(value) => format!("{value:.3e}"),
        };
        writeln!(f, "{:<18}{}", "rows", self.0.rows)?;
        for &(name, value) in &self.0.overall {
            writeln!(f, "{name:<18}{}", figure(value))?;
        }
        if !self.0.classes.is_empty() {
            writeln!(
                f,
                "\n      rows  precision     recall         f1        auc  label"
            )?;
        }
        for class in &self.0.classes {
            write!(f, "{:>10}", class.rows)?;
            let shares = [class.precision, class.recall, class.f1].map(Some);
            for value in shares.into_iter().chain([class.auc]) {
                write!(f, "{:>11}", figure(value))?;
            }
            writeln!(f, "  {}", class.label.text())?;
        }
        Ok(())
    }
}
