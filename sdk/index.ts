export type { PriceList, Spending, UsageOptions, UsageScope } from './billing.ts'
export { Catnap, type CatnapOptions } from './catnap.ts'
export type { Checkpoints } from './checkpoints.ts'
export type { Code, CodeOptions } from './code.ts'
export { type Credentials, findCredentials } from './configuration.ts'
export type { DriveFiles, Drives } from './drives.ts'
export { CatnapError, hasCode } from './errors.ts'
export type { Audit, Events, FeedOptions, Webhooks } from './events.ts'
export type { FileEvent, FileOptions, Files, GlobOptions, Mode, SearchOptions, Watch } from './files.ts'
export type { Leases } from './leases.ts'
export type { Hosts, Keys, Projects } from './management.ts'
export type { Recordings, Secrets } from './named.ts'
export type { AnswerOptions, SandboxNetwork } from './network.ts'
export type { Platform } from './platform.ts'
export type { Previews } from './previews.ts'
export type { OutputEvent, OutputOptions, Process, Processes, StartOptions, TextEvent } from './processes.ts'
export type { FollowOptions, Runs } from './runs.ts'
export type { DiffOptions, ExecOptions, JoinOptions, Sandbox } from './sandbox.ts'
export type { ListOptions, Sandboxes } from './sandboxes.ts'
export type { Services } from './services.ts'
export type { SessionTicket } from './session/connection.ts'
export { attachTerminal, type TerminalScreen, type ScreenOptions } from './session/screen.ts'
export { Session, type SessionOptions, type SessionWatch } from './session/session.ts'
export type { AttachOptions, RemoteTerminal } from './session/terminal.ts'
export type { Simulations } from './simulations.ts'
export { BuildFailed, type BuildOptions, type Templates, type TemplateSettings } from './templates.ts'
export type { CallOptions } from './transport.ts'
export type { Triggers, TriggerSettings } from './triggers.ts'
export type { FileContent } from './upload.ts'
export type { Volumes } from './volumes.ts'

export type { Key, NewKey, NewProject, Project, Role } from '../protocol/accounts.ts'
export type { Prices, Spend } from '../protocol/billing.ts'
export type { Health } from '../protocol/health.ts'
export type { Checkpoint, Diff, FileChange, ForkInput as ForkSettings, ProcessChange } from '../protocol/checkpoints.ts'
export type {
  CodeContext,
  CodeError,
  CodeLine,
  CodeResult,
  ContextSettings,
  Language,
  RichResult,
} from '../protocol/code.ts'
export type { DashboardIdentity, DashboardLink } from '../protocol/dashboard.ts'
export type { Drive, DriveStatus } from '../protocol/drives.ts'
export type { ErrorCode } from '../protocol/errors.ts'
export type { AuditAction, AuditEntry, EventType, NewWebhook, ProjectEvent, Webhook } from '../protocol/events.ts'
export type { ExecResult, Exit } from '../protocol/exec.ts'
export type { DirEntry, FileStatus, Found, Match } from '../protocol/files.ts'
export type { Har, Recording } from '../protocol/har.ts'
export type { Host, HostStatus, NewHost } from '../protocol/hosts.ts'
export type { AwakeLease as Lease } from '../protocol/leases.ts'
export { describeUsd } from '../protocol/money.ts'
export type { Mount, Volume } from '../protocol/mounts.ts'
export type {
  AnsweredApproval,
  Approval,
  NetworkInput as NetworkPolicy,
  Rule as NetworkRule,
} from '../protocol/network.ts'
export type { CreatePreviewInput as PreviewSettings, NewPreview, Preview } from '../protocol/previews.ts'
export type { Process as ProcessInfo, ProcessStatus, Window as WindowSize } from '../protocol/processes.ts'
export type { Finding, RunDiff } from '../protocol/run-watch.ts'
export type {
  Artifact,
  CreateRunInput as RunSettings,
  Difference,
  Run,
  RunQueue,
  RunState,
  RunSummary,
} from '../protocol/runs.ts'
export type {
  CreateSandboxInput as SandboxSettings,
  PatchSandbox as SandboxPatch,
  Sandbox as SandboxInfo,
  SandboxState,
  Tier,
} from '../protocol/sandboxes.ts'
export type { PutSecretInput as SecretSettings, Secret } from '../protocol/secrets.ts'
export type { Service, ServiceSettings } from '../protocol/services.ts'
export type { Participant, SessionState, Token } from '../protocol/session.ts'
export type {
  CreateSimulationInput as SimulationSettings,
  Simulation,
  SimulationSummary,
  Trial,
  VariantReport,
} from '../protocol/simulations.ts'
export type { Source } from '../protocol/source.ts'
export type { BuildError, Template } from '../protocol/templates.ts'
export type { TraceEvent } from '../protocol/trace.ts'
export type { Delivery, Trigger } from '../protocol/triggers.ts'
export type { Cost, Savings, Usage, UsageGrouping, UsageReport, UsageRow } from '../protocol/usage.ts'
