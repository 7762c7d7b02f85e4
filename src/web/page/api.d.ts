// The JSON API's shapes, as far as the page uses them. They mirror src/agent/view.rs.

export type State = "stalled" | "immortal" | "unrenewed" | "renewing";

export interface Client {
  id: string;
  service: string | null;
  host: string | null;
  pid: number | null;
}

export interface Lock {
  key: string;
  id: string;
  target: string;
  group: string;
  state: State;
  basis: "seen" | "reported" | "configured" | "inferred" | "none";
  reason: string;
  pttl_ms: number | null;
  idle_seconds: number | null;
  held_seconds: number;
  renewals: number;
  holder: string | null;
  client: Client | null;
  kind: string;
  library: string;
  lease_ms: number | null;
  period_ms: number | null;
  readers: number | null;
  queued: number | null;
  waiters: number | null;
  held_too_long: boolean;
  owner: string | null;
}

export interface Page {
  locks: Lock[];
  total: number;
  next_offset: number | null;
  counts: Record<State, number>;
  complete: boolean;
}

export interface Sample {
  at_ms: number;
  pttl_ms: number | null;
  idle_seconds: number | null;
  renewed: boolean;
  acquired: boolean;
}

export interface LockEvent {
  at_ms: number;
  event: "stalled" | "recovered" | "expired" | "vanished";
  key: string;
  id: string;
  target: string;
  next_holder: string | null;
  message: string;
}

export interface Detail {
  lock: Lock | null;
  samples: Sample[];
  events: LockEvent[];
}

export interface Incident {
  started_ms: number;
  updated_ms: number;
  target: string;
  keys: string[];
  stalled: number;
  recovered: number;
  expired: number;
  vanished: number;
  ongoing: boolean;
  summary: string;
}

export interface Events {
  events: LockEvent[];
  incidents: Incident[];
}

export interface Finding {
  hazard: string;
  severity: "critical" | "warning" | "info";
  acknowledged: boolean;
  message: string;
  fix: string;
}

export interface Target {
  target: string;
  up: boolean;
  error: string | null;
  ready: boolean;
  locks: number;
  coverage: number;
  sweep_age_seconds: number | null;
  degraded: string[];
  findings: Finding[];
}

export interface Status {
  version: string;
  now_ms: number;
  ready: boolean;
  targets: Target[];
}
