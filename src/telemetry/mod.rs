//! Metric definitions, key groups, spans and the client report.
