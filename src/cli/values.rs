//! Values that flags, variables and the configuration file spell alike.

use std::time::Duration;

use crate::agent::HoldLimit;

/// A duration with its unit, such as `500ms`, `30s` or `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    /// Far beyond any use, and far from overflowing a deadline.
    const LONGEST: Duration = Duration::from_secs(10 * 366 * 86_400);
    let text = text.trim();
    match humantime::parse_duration(text) {
        Ok(duration) if duration > LONGEST => Err("a duration cannot exceed ten years".into()),
        Ok(duration) => Ok(duration),
        Err(_) if text.starts_with('-') => Err("a duration cannot be negative".into()),
        Err(_) if text.parse::<f64>().is_ok_and(f64::is_finite) => Err(format!(
            "a duration needs a unit, as in {text}s or {text}ms"
        )),
        Err(cause) => Err(format!("not a duration such as 500ms, 30s or 5m ({cause})")),
    }
}

/// A duration above zero.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = duration(text)?;
    if duration < Duration::from_millis(1) {
        return Err("the duration must be at least 1ms".into());
    }
    Ok(duration)
}

/// The time between looks at a lock.
pub fn scan_interval(text: &str) -> Result<Duration, String> {
    let interval = duration(text)?;
    if !(Duration::from_millis(10)..=Duration::from_hours(1)).contains(&interval) {
        return Err("the scan interval must be from 10ms to 1h".into());
    }
    Ok(interval)
}

/// A duration, or `none`.
pub fn hold_limit(text: &str) -> Result<HoldLimit, String> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(HoldLimit::Unlimited);
    }
    let limit = positive_duration(text);
    limit
        .map(HoldLimit::At)
        .map_err(|cause| format!("{cause}; for no limit, write none"))
}

/// A share of a core, such as `5%`. A bare number is refused: `1` could be 1% or all of it.
pub fn load_budget(text: &str) -> Result<f64, String> {
    let percent = text
        .trim()
        .strip_suffix('%')
        .and_then(|n| n.trim().parse::<f64>().ok());
    match percent {
        Some(percent) if (0.1..=100.0).contains(&percent) => Ok(percent / 100.0),
        _ => Err("the load budget must be a percentage from 0.1% to 100%, such as 5%".into()),
    }
}

/// One of an enumeration's names, in any case.
pub fn choice<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}

/// Text that says something: a key pattern or a label.
pub fn non_empty(text: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_a_sane_size() {
        assert_eq!(duration(" 1m 30s "), Ok(Duration::from_secs(90)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        for (text, cause) in [
            ("30", "needs a unit"),
            ("-5s", "negative"),
            ("soon", "not a duration"),
            ("", "not a duration"),
            ("999years", "ten years"),
        ] {
            assert!(duration(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_budget_is_a_percentage() {
        assert_eq!(load_budget("5 %"), Ok(0.05));
        for text in ["0.05", "5", "0%", "101%", "NaN%"] {
            assert!(load_budget(text).is_err(), "{text}");
        }
    }
}
