use std::path::PathBuf;

use tealight::cli;

/// Trains a classifier on a table, and labels new rows.
#[derive(clap::Parser)]
pub struct Arguments {
    /// The column to predict, by name or by number from 1. Default: the last
    #[arg(long, value_name = "COLUMN")]
    pub label_column: Option<String>,
    /// Columns to leave out. Default: those that are empty, or only number or name the rows
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// Columns to read as categories, spelt as they are, such as postal codes
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub categories: Vec<String>,
    /// Columns to read as numbers although they count up like row numbers, such as years
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub numbers: Vec<String>,
    /// The first row holds the columns' names. Default: told from the first rows
    #[arg(long, conflicts_with = "no_header")]
    pub header: bool,
    /// The first row is data
    #[arg(long)]
    pub no_header: bool,
    /// What stands before the decimals: 1,234.5 or 1.234,5. Default: told from the numbers
    #[arg(long, value_name = "MARK", value_parser = ["point", "comma"])]
    pub decimal_mark: Option<String>,
    /// Predict a number, and not a class
    #[arg(long)]
    pub regression: bool,
    /// Write predictions for this table's rows to standard output, as CSV
    #[arg(long, value_name = "FILE")]
    pub predict: Option<PathBuf>,
    #[command(flatten)]
    pub flags: cli::Flags,
}
