import type { CreateProject } from '../../protocol/accounts.ts'
import type { DashboardLink } from '../../protocol/dashboard.ts'
import type { CreateWebhook } from '../../protocol/events.ts'
import type { CreateVolume } from '../../protocol/mounts.ts'
import type { CreateSandbox } from '../../protocol/sandboxes.ts'
import type { Blob } from '../../protocol/snapshots.ts'
import type { BuildTemplate } from '../../protocol/templates.ts'
import { callOf, replyOrPending } from '../calls/request.ts'
import type { ForkOrder } from '../checkpoints/forks.ts'
import type { HostDraft } from '../hosts/hosts.ts'
import { unwrap } from '../http/outcome.ts'
import type { Input } from '../http/route.ts'
import type { KeyDraft } from '../keys/keys.ts'
import type { ProjectObject } from './project-object.ts'

export interface CreateSandboxOperation {
  kind: 'createSandbox'
  sandboxId: string
  settings: CreateSandbox
  reuse: boolean
  /** The run that a new one is billed to. */
  runId?: string
  /** For a sandbox of a build. A builder has its layer cache as a volume. */
  purpose?: { role: 'builder' | 'check'; cache?: Blob[] }
}

/** The POSTs that belong to no sandbox. The operator's go to an object of the same class. */
export type ProjectOperation =
  | CreateSandboxOperation
  | { kind: 'forkCheckpoint'; checkpoint: string; order: ForkOrder }
  | { kind: 'createVolume'; id: string; volume: CreateVolume }
  | { kind: 'createDrive'; id: string; name: string }
  | { kind: 'buildTemplate'; id: string; build: BuildTemplate }
  | { kind: 'createContext'; id: string }
  | { kind: 'createWebhook'; actor: string; webhook: CreateWebhook & { id: string; secret: string } }
  | { kind: 'createKey'; key: KeyDraft }
  | { kind: 'createProject'; project: CreateProject; key: KeyDraft }
  | { kind: 'addHost' | 'renewHostToken'; host: HostDraft }
  | { kind: 'setDraining'; hostId: string; isDraining: boolean }
  | { kind: 'dashboardLink'; link: DashboardLink }

export function projectOf({ env, projectId }: Pick<Input, 'env' | 'projectId'>): DurableObjectStub<ProjectObject> {
  return env.PROJECTS.getByName(projectId)
}

export async function callProject(input: Input, operation: ProjectOperation): Promise<Response> {
  const call = await callOf(input)
  const reply = unwrap(await projectOf(input).start(input.projectId, call, operation))
  return replyOrPending(input, reply, `/v1/calls/${call.id}`)
}
