// The calls between the Worker and hostd. Objects are not strict, so either side can be upgraded first.
import { z } from 'zod'
import { BUILT_INS } from './built-ins.ts'
import { Counters } from './counters.ts'
import type { GuestCall, GuestDownload, GuestUpload } from './guest.ts'
import { Capacity } from './hosts.ts'
import { idPattern } from './ids.ts'
import { Network, OPEN_NETWORK } from './network.ts'
import { WatchedRun } from './run-watch.ts'
import { Condition, Size } from './sandboxes.ts'
import { Blob, Hardware, Manifest, Repertoire, VolumeDisk } from './snapshots.ts'

export const SandboxId = z.string().regex(idPattern('sandbox'))

const Mounted = { path: z.string(), readOnly: z.boolean() }
export const MountedVolume = VolumeDisk.extend(Mounted)
export type MountedVolume = z.infer<typeof MountedVolume>
export const MountedDrive = z.object({ id: z.string(), ...Mounted })
export type MountedDrive = z.infer<typeof MountedDrive>

/** The settings that hostd acts on. The highest `version` wins. */
export const MachineSettings = z.object({
  version: z.int(),
  /** These three change only while the sandbox is stopped. */
  size: Size,
  volumes: z.array(MountedVolume),
  drives: z.array(MountedDrive),
  ephemeral: z.boolean(),
  idleSeconds: z.number(),
  maxRunSeconds: z.number().nullable(),
  /** When the last keep-awake lease ends, in Unix time. */
  awakeUntilMs: z.number().default(0),
  onHostLoss: z.enum(['rollback', 'fail']),
  onIncompatible: z.enum(['fail', 'boot']),
  /** The one strict part: a host must refuse a policy that it could only half enforce. */
  network: Network.default(OPEN_NETWORK),
  /** Rises whenever the policy is put, also with no change. */
  networkVersion: z.int().default(0),
  /** The secrets whose placeholders the guest was given. */
  secrets: z.array(z.string()).default([]),
  previewIds: z.array(z.string()).default([]),
  sudo: z.boolean().default(true),
  serviceNames: z.array(z.string()).default([]),
  watchedRun: WatchedRun.nullable().default(null),
  /** With a `sideRef`, it is committed there before the sandbox sleeps. */
  workspace: z
    .object({ path: z.string(), sideRef: z.string().nullable(), pushes: z.boolean() })
    .nullable()
    .default(null),
})
export type MachineSettings = z.infer<typeof MachineSettings>

/** `seq` numbers a sandbox's changes within an epoch. `traceId` is that of the last trace event that waits there. */
export const MachineStatus = z.object({
  epoch: z.int(),
  seq: z.int(),
  atMs: z.number(),
  condition: Condition,
  /** When it last woke, or last ceased to run. */
  sinceMs: z.number(),
  /** While it is asleep, a snapshot of this run holds all of it. */
  run: z.int(),
  /** What its memory needs, if it has any. */
  hardware: Hardware.nullable(),
  usage: Counters,
  traceId: z.number().default(0),
})
export type MachineStatus = z.infer<typeof MachineStatus>

/** What a host makes a template's base from. The image itself says what it starts. */
export const Recipe = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('builtIn'), name: z.enum(BUILT_INS) }),
  z.object({
    kind: z.literal('built'),
    /** The version's. */
    id: z.string(),
    image: Blob,
    /** Layers that each of its sandboxes' disks starts with. */
    disk: z.array(Blob),
    /** For what it starts, until the base is saved. */
    network: Network,
  }),
])
export type Recipe = z.infer<typeof Recipe>
export const BASE_RECIPE: Recipe = { kind: 'builtIn', name: 'base' }

export const CreateMachine = z.object({
  projectId: z.string().regex(idPattern('project')),
  settings: MachineSettings,
  /** The certificate of the project's authority, which the guest is to trust. */
  authority: z.string().default(''),
  recipe: Recipe.default(BASE_RECIPE),
  /** Null for a new sandbox, which starts from its recipe. */
  manifest: Manifest.nullable(),
  /** What a sandbox that has been elsewhere goes on from. It is left asleep, whereas a new one is started. */
  status: MachineStatus.nullable(),
  /** Its processes stay stopped until it is told that its hook has run. */
  awaitsHook: z.boolean(),
})
export type CreateMachine = z.infer<typeof CreateMachine>

export const MachineStandby = z.object({ tier: z.enum(['frozen', 'disk']) })

/** The Worker has checked the user's input, and the agent checks it again, so hostd only passes it on. */
function relayed<Request extends { op: string }>(): z.ZodType<Request> {
  return z.custom<Request>((request) => z.object({ op: z.string() }).safeParse(request).success)
}

export const MachineCall = z.object({
  /** The same in each repeat. */
  callId: z.string(),
  /** The guest knows an id only within one generation, so a call is never sent to another. */
  generation: z.int(),
  request: relayed<GuestCall>(),
  body: z.object({ text: z.string().optional(), data: z.string().optional() }),
  waitMs: z.number(),
  wake: z.boolean(),
})
export type MachineCall = z.infer<typeof MachineCall>

export const MachineCallReply = z.discriminatedUnion('outcome', [
  z.object({ outcome: z.literal('ended'), result: z.unknown().optional() }),
  z.object({ outcome: z.enum(['running', 'asleep']) }),
  /** The request has not reached the guest. */
  z.object({ outcome: z.literal('refused'), code: z.string(), message: z.string() }),
  /** `sent` says whether this very request may have reached the guest. */
  z.object({ outcome: z.literal('otherGeneration'), sent: z.boolean(), status: MachineStatus }),
])
export type MachineCallReply = z.infer<typeof MachineCallReply>

export const MachineDownload = relayed<GuestDownload>()
export const MachineUpload = relayed<GuestUpload>()

const Following = z.object({
  /** If false, a sandbox in standby is left there, and the stream is one `asleep` line. */
  wake: z.boolean(),
  /** Ends the stream with an `asleep` line at standby, for a reader that sleeps too. */
  untilStandby: z.boolean(),
})
export type Following = z.infer<typeof Following>

export const MachineOutput = Following.extend({
  processId: z.string(),
  offset: z.int().optional(),
  tailBytes: z.int().optional(),
  generation: z.int().optional(),
  follow: z.boolean(),
  passive: z.boolean(),
})
export type MachineOutput = z.infer<typeof MachineOutput>

export const MachineWatch = Following.extend({
  target: z.object({ path: z.string(), user: z.string().optional(), sudo: z.boolean() }),
  recursive: z.boolean(),
  detailed: z.boolean().optional(),
  exclude: z.array(z.string()),
  cursor: z.string().optional(),
})
export type MachineWatch = z.infer<typeof MachineWatch>

export const MachineExecution = z.object({ id: z.string(), skip: z.int() })
export type MachineExecution = z.infer<typeof MachineExecution>

export interface AsleepLine {
  type: 'asleep'
}

export const Join = z.object({ token: z.string().max(200), nonce: z.string().min(20).max(100) })
export const Joined = z.object({ hostId: z.string(), key: z.string() })
export type Joined = z.infer<typeof Joined>

export const INVENTORY_BATCH = 1000

/** One stay of a sandbox on a host. */
export const Stay = z.object({ id: SandboxId, epoch: z.int() })
export type Stay = z.infer<typeof Stay>

export const Renewal = z.object({
  url: z.url({ protocol: /^https?$/ }).max(500),
  /** Changes when the host's folder was erased, and its sandboxes with it. */
  incarnation: z.string().max(64),
  repertoire: Repertoire,
  capacity: Capacity,
  /** The last lease's `deleted`, now carried out. */
  removed: z.array(Stay).max(INVENTORY_BATCH),
})
export type Renewal = z.infer<typeof Renewal>

/** `deleted` lists stays that have ended. `hasPeers` says whether another host could take over from this one. */
export const Lease = z.object({ leaseMs: z.number(), deleted: z.array(Stay), hasPeers: z.boolean() })
export type Lease = z.infer<typeof Lease>

export const Inventory = z.object({ sandboxes: z.array(Stay).max(INVENTORY_BATCH) })
export const Disowned = z.object({ disowned: z.array(Stay) })

export const EVENT_BATCH = 100
export const MachineEvent = z.object({
  sandboxId: SandboxId,
  /** Says whose bill a last event belongs to, once the sandbox's object has forgotten. */
  projectId: CreateMachine.shape.projectId.optional(),
  status: MachineStatus,
  deleted: z.boolean(),
  /** With the last event of a stay: the trace events that were never fetched. */
  trace: z.array(z.object({ id: z.number(), json: z.string() })).default([]),
})
export type MachineEvent = z.infer<typeof MachineEvent>
export const Events = z.object({ events: z.array(MachineEvent).max(EVENT_BATCH) })
/** Events of the `retry` sandboxes were not taken; all others were. */
export const EventsTaken = z.object({ retry: z.array(SandboxId) })
