// The shapes of the API's replies, as far as the console reads them.

/** A number that a float64 would change, kept as its text. */
interface RawNumber {
  readonly rawJSON: string;
}

interface JSON {
  rawJSON(text: string): RawNumber;
  isRawJSON(value: unknown): value is RawNumber;
  parse(text: string, reviver: (key: string, value: unknown, context: { source: string }) => unknown): any;
}

type Scalar = string | number | boolean | RawNumber;
type Json = Scalar | null | Json[] | JsonObject;
interface JsonObject {
  [key: string]: Json;
}

type Id = string | number | RawNumber;

interface Point {
  id: Id;
  score?: number | RawNumber;
  payload?: JsonObject;
  vector?: (number | RawNumber)[];
  vectors?: Record<string, (number | RawNumber)[]>;
}

interface Fault {
  code: string;
  message: string;
}

interface Field {
  dimension: number;
  metric: string;
  storage: string;
}

interface NamedField extends Field {
  name: string;
}

interface Placement {
  field: string;
  device: string;
  rows: number;
  tier: "device" | "split" | "host";
  device_bytes: number;
  host_bytes: number;
}

interface Collection extends Partial<Field> {
  name: string;
  fields?: Record<string, Field>;
  sparse_fields?: string[];
  count: number;
  sequence: number;
  disk_bytes: number;
  placement: Placement[];
  indexes?: { field: string; kind: string; lists: number }[];
  error?: Fault;
}

interface Activity {
  queries: number;
  queued: number;
  searches: number;
  latency_seconds: number;
  latency_buckets: { seconds: number; searches: number }[];
}

interface Device {
  id: string;
  name: string;
  memory_used: number;
  memory_budget: number;
  activity: Activity;
  lost?: string;
}

interface DeviceReport {
  devices: Device[];
  rejected: { id: string; reason: string }[];
}

interface Layout {
  ids: Id[];
  xy: [number, number][];
  /** The points that the map is a sample of. */
  matches: number;
}

interface Job {
  id: string;
  state: "running" | "done" | "failed" | "cancelled";
  progress: number;
  result?: Layout;
  error?: Fault;
}

interface ValueColumn {
  values: Scalar[];
  codes: number[];
}

// The console's own shapes.

interface Call {
  method: string;
  /** Relative to the server's root, and percent-encoded. */
  path: string;
  body?: string;
  /** Whether every number of the reply keeps its spelling, as a payload's must. Integers always do. */
  verbatim?: boolean;
}

interface Route {
  collection?: string;
  tab: string;
  params: URLSearchParams;
}

/** What a tab of a collection is drawn from. `signal` fires when the user leaves it. */
interface Scene {
  collection: Collection;
  route: Route;
  signal: AbortSignal;
}

/** Draws points. Colours are RGBA bytes, read as one little-endian integer. */
interface Painter {
  canvas: HTMLCanvasElement;
  setColours(colours: Uint32Array): void;
  paint(frame: Frame): void;
  close(): void;
}

/** In the canvas's pixels: a point is drawn at `(left + x * scale, top + y * scale)`. */
interface Frame {
  left: number;
  top: number;
  scale: number;
  diameter: number;
  background: number;
}
