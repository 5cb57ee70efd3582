//! Options that several commands share.

use truenear_table::{DeviceChoice, DeviceConfig};

#[derive(Debug, Clone, clap::Args)]
pub struct DeviceOptions {
    /// Where to search: auto, cpu, cuda:N, hip:N or wgpu:N. Repeat it to use several. A named device that does not work is an error
    #[arg(long, env = "TRUENEAR_DEVICE", default_value = "auto", value_delimiter = ',')]
    pub device: Vec<DeviceChoice>,
    /// The most memory to use on each device, such as 512MiB [default: 90% of a GPU's free memory, 75% of the host's]
    #[arg(long, env = "TRUENEAR_DEVICE_MEMORY", value_name = "SIZE", value_parser = parse_bytes)]
    pub device_memory: Option<u64>,
    /// The most host memory for rows that GPUs have no room for; 0 makes a full GPU refuse writes [default: half of the host's]
    #[arg(long, env = "TRUENEAR_HOST_MEMORY", value_name = "SIZE", value_parser = parse_bytes_or_zero)]
    pub host_memory: Option<u64>,
    /// The part of each GPU's memory that caches hot rows whose vectors are on the host; 0 turns it off [default: what is spare]
    #[arg(long, env = "TRUENEAR_ROW_CACHE", value_name = "SIZE", value_parser = parse_bytes_or_zero)]
    pub row_cache: Option<u64>,
}

impl DeviceOptions {
    pub fn config(&self) -> DeviceConfig {
        DeviceConfig {
            memory_bytes: self.device_memory,
            host_memory_bytes: self.host_memory,
            row_cache_bytes: self.row_cache,
            ..DeviceConfig::default()
        }
    }
}

/// Reads a positive size such as `4096`, `512MiB` or `1.5GB`.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let scale = match unit.to_ascii_lowercase().trim_end_matches('b') {
        "" => Some(1.0),
        "k" => Some(1e3),
        "m" => Some(1e6),
        "g" => Some(1e9),
        "t" => Some(1e12),
        "ki" => Some(2f64.powi(10)),
        "mi" => Some(2f64.powi(20)),
        "gi" => Some(2f64.powi(30)),
        "ti" => Some(2f64.powi(40)),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| (number * scale).round());
    let bytes = bytes.filter(|bytes| (1.0..2f64.powi(63)).contains(bytes));
    bytes
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "expected a positive size, such as 512MiB or 20GB".to_owned())
}

/// For a budget that may be nothing.
fn parse_bytes_or_zero(text: &str) -> Result<u64, String> {
    if text == "0" { Ok(0) } else { parse_bytes(text).map_err(|expected| format!("{expected}, or 0")) }
}

/// A size for people to read.
pub fn format_bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{:.*} {unit}", usize::from(power > 0), bytes as f64 / 1024f64.powi(power as i32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes =
            [("4096", 4096), ("512MiB", 512 << 20), ("1.5 GB", 1_500_000_000), ("2Gi", 2 << 30), ("7b", 7)];
        for (text, bytes) in sizes {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1MiB", "MiB", "5 apples", "1e3", "inf", "NaN", "99999999TiB"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
        assert_eq!([0, 1023, 1536, 3 << 30].map(format_bytes), ["0 B", "1023 B", "1.5 KiB", "3.0 GiB"]);
    }
}
