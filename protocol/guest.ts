// The calls to the guest agent, which guest/agent/calls.go mirrors.
import type { ByteRange } from './files.ts'
import type { Window } from './processes.ts'
import type { GuestTestimony, GuestWatch } from './run-watch.ts'

/** With neither a script nor an argv, it is a shell. */
export interface GuestCommand {
  id?: string
  script?: string
  argv?: string[]
  cwd?: string
  env?: Record<string, string>
  /** By default the template's. */
  user?: string
  sudo?: boolean
  timeoutMs?: number
  pty?: Window
  keepAwake?: boolean
  foreground?: boolean
  openInput?: boolean
  /** Any text, which `listNotes` gives back while it runs. */
  note?: string
}

export interface GuestTarget {
  path: string
  user?: string
  sudo?: boolean
}

/** All the services that should run. The highest `version` wins. */
export interface GuestPlan {
  version: number
  env: Record<string, string>
  sudo: boolean
  services: { name: string; command: GuestCommand; port: number; restart: string }[]
}

/** Code to run in a context; or, without code, a context to start. */
export interface GuestCell extends Pick<GuestCommand, 'cwd' | 'env' | 'user' | 'sudo' | 'timeoutMs'> {
  language?: string
  context?: string
  code?: string
}

/** Unless `all` is set, `old` must be in one place. */
export interface GuestEdit {
  old: string
  new: string
  all: boolean
}

/** A call with one answer. Repeats with the same `once` join the first. A running process's pid serves as its id. */
export type GuestCall = { once?: string } & (
  | { op: 'exec' | 'start'; command: GuestCommand & { id: string } }
  | { op: 'startRun'; command: GuestCommand & { id: string }; watch: GuestWatch }
  | { op: 'followRun'; id: string; offset: number; timeoutMs: number }
  | { op: 'closeRun'; id: string }
  | { op: 'listProcesses' | 'listNotes' | 'releaseInherited' | 'listContexts' | 'load' }
  | { op: 'runCode' | 'startCode' | 'resetContext'; id: string; cell: GuestCell }
  | { op: 'interruptCode' | 'interruptContext' | 'deleteContext' | 'closePoller'; id: string }
  | { op: 'getProcess' | 'removeProcess' | 'getUpload' | 'abortUpload'; id: string }
  | { op: 'wait'; id: string; timeoutMs?: number }
  | { op: 'input'; id: string; input: { writer: string; offset: number; eof: boolean } }
  | { op: 'resize'; id: string; window: Window }
  | { op: 'signal'; id: string; signal: number; tree: boolean }
  | { op: 'listServices'; plan?: GuestPlan }
  | { op: 'getService' | 'restartService' | 'awaitService'; id: string; plan?: GuestPlan; timeoutMs?: number }
  | { op: 'stat'; target: GuestTarget; follow: boolean }
  | { op: 'mkdir'; target: GuestTarget; mode?: number }
  | { op: 'move'; target: GuestTarget; to: string; overwrite: boolean }
  | { op: 'chmod'; target: GuestTarget; newMode: number; recursive: boolean }
  | { op: 'remove'; target: GuestTarget; recursive: boolean }
  | { op: 'edit'; target: GuestTarget; edit: GuestEdit }
  | { op: 'openPoller'; id: string; target: GuestTarget; recursive: boolean; detailed: boolean }
  | { op: 'poll'; id: string; poll: string }
  | { op: 'beginUpload'; id: string; target: GuestTarget; mode?: number; tar: boolean }
  | { op: 'completeUpload'; id: string; size: number }
)

export interface GuestQuery {
  pattern: string
  regex?: boolean
  ignoreCase?: boolean
  include?: string[]
  exclude: string[]
  limit: number
}

/** A call whose answer may be of any size. */
export type GuestDownload = { target: GuestTarget } & (
  | { op: 'read'; range: ByteRange | null }
  | { op: 'list' }
  | { op: 'inspect'; depth: number }
  | { op: 'glob' | 'search'; query: GuestQuery }
  | { op: 'pack'; exclude: string[] }
)

export interface WriteOptions {
  mode?: number
  attributes?: Record<string, string>
  /** The guest unpacks it, since a Worker's DecompressionStream holds all that it has unpacked, however slow its reader. */
  gzip?: boolean
}

/** A call whose body may be of any size. */
export type GuestUpload =
  | ({ op: 'write'; target: GuestTarget } & WriteOptions)
  | { op: 'unpack'; target: GuestTarget }
  | { op: 'putPart'; id: string; offset: number }

export type GuestRequest =
  | GuestCall
  | GuestDownload
  | GuestUpload
  | { op: 'ping' | 'sync' | 'work' | 'memory' | 'census' }
  | { op: 'followCode'; id: string }
  | { op: 'witness'; id: string; testimony: GuestTestimony }
  | { op: 'prepare' | 'warm'; preparation: GuestPreparation }
  | { op: 'compare'; comparison: GuestComparison }
  | { op: 'dial'; port: number }
  | { op: 'output'; id: string; offset: number; tailBytes?: number; follow: boolean }
  | {
      op: 'watch'
      target: GuestTarget
      recursive: boolean
      detailed?: boolean
      exclude: string[]
      id: string
      offset: number
    }

export interface GuestIdentity {
  hostname: string
  machineId: string
  /** Base64. */
  entropy: string
  /** A certificate to trust, as PEM. */
  authority: string
}

/** All that is put right before user code runs in a guest that was booted, cloned or brought from elsewhere. */
export interface GuestPreparation {
  identity: GuestIdentity
  /** Differs between any two copies of a guest that could both have run. */
  life: string
  killsExecs: boolean
  holdsInherited: boolean
  /** For the template's services, after a boot. */
  sudo: boolean
  /** The names of the sandbox's own, which take the place of the template's. */
  services?: string[]
  /** Where commands start, in place of the template's folder. */
  workspace?: string
  /** `source` is a volume's slot or a drive's id. */
  mounts: { isDrive: boolean; source: string; path: string; readOnly: boolean }[]
}

/** Devices are named by their slots. A side without a disk is empty, and one without an image is no overlay. */
export interface GuestComparison {
  sides: { disk: string; image: string }[]
  sameImage: boolean
  path: string
  /** Texts of up to this size are sent along. */
  maxTextBytes: number
}

/** Handled in order with the calls, and never answered. With `staysFrozen`, user code waits for `prepare`. */
export type GuestControl = { op: 'suspend' } | { op: 'resume'; unixMs: number; staysFrozen: boolean }
