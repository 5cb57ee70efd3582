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

type Vector = (number | RawNumber)[];

interface SparseVector {
  indices: number[];
  values: Vector;
}

interface Point {
  id: Id;
  score?: number | RawNumber;
  payload?: JsonObject;
  vector?: Vector | Vector[];
  vectors?: Record<string, Vector | Vector[] | undefined>;
  sparse?: Record<string, SparseVector>;
}

interface Fault {
  code: string;
  message: string;
}

interface Field {
  dimension: number;
  metric: string;
  storage: string;
  multi?: boolean;
}

interface NamedField extends Field {
  name: string;
  /** `dense`, `multi` or `sparse`. */
  kind: string;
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
  recall?: number;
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
  collection_dropped?: boolean;
  result?: Layout;
  error?: Fault;
}

interface ValueColumn {
  values: Scalar[];
  codes: number[];
}

type Seconds = number | RawNumber;

interface Explanation {
  seconds: Seconds;
  steps: { name: string; seconds: Seconds; kept: number | null; search?: ExplainedSearch }[];
}

interface ExplainedSearch {
  field: string;
  rows: number;
  passes: { name: string; kept: number | null; estimated: boolean }[];
  queue_seconds: Seconds | null;
  device_seconds: Seconds | null;
}

interface Cluster {
  node: string | null;
  leader: string | null;
  term: number;
  nodes: ClusterNode[];
  collections: ShardedCollection[];
  error: Fault | null;
}

interface ClusterNode {
  id: string;
  applied_slot: number;
  draining: boolean;
  /** Null if the node does not answer. */
  memory_bytes: number | null;
  free_bytes: number | null;
}

interface ShardedCollection {
  name: string;
  replicas: number;
  shards: Shard[];
}

interface Shard {
  points: number;
  nodes: string[];
  loaded: string[];
}

interface Claims {
  sub?: string;
  subject?: string;
  exp?: number;
  access?: string | Grant[];
}

interface Grant {
  collection: string;
  payload?: JsonObject;
}

// The console's own shapes.

/** A part of a page that shows each reply to one request. `lapse` is called when that fails. */
interface Panel {
  element: HTMLElement;
  show(reply: any): void;
  lapse?(): void;
}

interface Call {
  method: string;
  /** Relative to the server's root, and percent-encoded. */
  path: string;
  body?: string;
  /** Reads the reply. By default it is JSON, whose integers keep every digit. */
  parse?: (text: string) => unknown;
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
