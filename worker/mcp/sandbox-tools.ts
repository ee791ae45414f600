import { z } from 'zod'
import { Checkpoint } from '../../protocol/checkpoints.ts'
import { Name, PageQuery, Port } from '../../protocol/fields.ts'
import { HostPattern } from '../../protocol/host-names.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { Reference } from '../../protocol/mounts.ts'
import { parseInput } from '../../protocol/parse.ts'
import { isPreset, PRESETS } from '../../protocol/presets.ts'
import { CreatePreview, NewPreview } from '../../protocol/previews.ts'
import { CreateSandbox, Sandbox, Size } from '../../protocol/sandboxes.ts'
import { unwrap } from '../http/outcome.ts'
import { draftPreview } from '../previews/previews.ts'
import { projectOf } from '../projects/operations.ts'
import { listSandboxes } from '../sandboxes/listing.ts'
import { createRemote } from '../sandboxes/remote.ts'
import { ADDS, DESTROYS, READS, sandboxTool, tool } from './tool.ts'

const PAGE_SIZE = 50
const cursor = PageQuery.shape.cursor.describe('The nextCursor of the page before.')

function summaryOf({ id, name, state, template, vcpus, memoryMiB, createdAt }: Sandbox): Record<string, unknown> {
  return { id, name, state, template, vcpus, memoryMiB, createdAt }
}

function summaryOfCheckpoint({ id, name, createdAt, expiresAt }: Checkpoint): Record<string, unknown> {
  return { id, name, createdAt, expiresAt }
}

const create = tool(
  {
    name: 'create_sandbox',
    title: 'Create a sandbox',
    description:
      'Starts an isolated Linux VM with bash, git, Python and Node, and a user who has sudo. It sleeps while it is idle, and any ' +
      'tool wakes it with its files and processes as they were. It lasts until delete_sandbox, so make one and keep using it.',
    annotations: ADDS,
    input: {
      name: Name.optional().describe('To use in place of the id.'),
      template: z
        .string()
        .optional()
        .describe(
          '"base" (the default), "code-interpreter" (numpy, pandas and matplotlib), "docker", or one of the project\'s own.',
        ),
      checkpoint: Reference.optional().describe('Starts it as a copy of this checkpoint.'),
      vcpus: Size.shape.vcpus.optional().describe('By default 1.'),
      memoryMiB: Size.shape.memoryMiB.optional().describe('By default 1024.'),
      env: z.record(z.string(), z.string()).optional().describe('Variables for every command.'),
      allowedHosts: z
        .array(HostPattern)
        .max(LIMITS.rules)
        .optional()
        .describe(
          `If given, it can reach these alone: names such as *.example.com, or ${Object.keys(PRESETS).join(', ')}. [] is no network.`,
        ),
    },
  },
  async ({ allowedHosts, ...settings }, context) => {
    const rules = allowedHosts?.map((host) => ({ [isPreset(host) ? 'preset' : 'host']: host, action: 'allow' }))
    const request = parseInput(CreateSandbox, { ...settings, network: rules && { default: 'deny', rules } })
    return summaryOf((await createRemote(context, newId('call'), request)).sandbox)
  },
)

const list = tool(
  {
    name: 'list_sandboxes',
    title: 'List sandboxes',
    description: `Lists the project's sandboxes, newest first, ${PAGE_SIZE} at a time. One in "standby" is as usable as one that is "running".`,
    annotations: READS,
    role: 'viewer',
    input: { cursor },
  },
  async (page, { env, projectId }) => {
    const { items, nextCursor } = await listSandboxes(env, projectId, { ...page, limit: PAGE_SIZE, label: [] })
    return { sandboxes: items.map(({ json }) => summaryOf(JSON.parse(json))), nextCursor }
  },
)

const remove = sandboxTool(
  {
    name: 'delete_sandbox',
    title: 'Delete a sandbox',
    description: 'Deletes a sandbox with all its files and processes, for good. Its checkpoints stay.',
    annotations: DESTROYS,
    input: {},
  },
  async ({ stub, caller, id }) => {
    unwrap(await stub.delete(caller))
    return { deleted: id }
  },
)

const resume = sandboxTool(
  {
    name: 'resume_sandbox',
    title: 'Resume a sandbox',
    description:
      'Lets a sandbox that is "paused" or "stopped" go on. Only then is it needed: other tools wake one that is in "standby".',
    annotations: ADDS,
    input: {},
  },
  async (sandbox) => summaryOf(await sandbox.call({ kind: 'resume', boot: false }, Sandbox)),
)

const checkpoint = sandboxTool(
  {
    name: 'checkpoint',
    title: 'Take a checkpoint',
    description: `Saves a sandbox's files, memory and running processes for ${LIMITS.checkpointDays} days. Take one before a risky step, and rollback can undo it.`,
    annotations: ADDS,
    input: { name: Name.optional().describe('To use in place of the id. It is unique in the project.') },
  },
  async (sandbox, { name = null }) =>
    summaryOfCheckpoint(
      await sandbox.call({ kind: 'checkpoint', id: newId('checkpoint'), name, diskOnly: false }, Checkpoint),
    ),
)

const checkpoints = sandboxTool(
  {
    name: 'list_checkpoints',
    title: 'List checkpoints',
    description: `Lists a sandbox's checkpoints, newest first, ${PAGE_SIZE} at a time.`,
    annotations: READS,
    role: 'viewer',
    input: { cursor },
  },
  async (sandbox, page, context) => {
    const { id } = await sandbox.view()
    const { items, nextCursor } = await projectOf(context).checkpoints({ ...page, limit: PAGE_SIZE, sandbox: id })
    return { checkpoints: items.map(summaryOfCheckpoint), nextCursor }
  },
)

const rollback = sandboxTool(
  {
    name: 'rollback',
    title: 'Roll back to a checkpoint',
    description:
      'Puts a sandbox back to a checkpoint: its files, memory and processes. All that it has done since is lost. What it has sent over the network is not undone.',
    annotations: DESTROYS,
    input: { checkpoint: Reference.describe("The checkpoint's id or name.") },
  },
  async (sandbox, input) =>
    summaryOf(await sandbox.call({ kind: 'rollback', callId: newId('call'), ...input }, Sandbox)),
)

const preview = sandboxTool(
  {
    name: 'create_preview',
    title: 'Give a port a URL',
    description:
      'Returns a URL at which a person can open the HTTP server on a port of the sandbox. Start the server with exec first. A visit wakes the sandbox.',
    annotations: { ...ADDS, openWorldHint: true },
    input: {
      port: Port,
      public: z.boolean().default(false).describe('If true, anyone can open it. Otherwise the URL has a secret token.'),
    },
  },
  async (sandbox, input, { url }) => {
    const draft = draftPreview(CreatePreview.parse(input), url)
    const { id, browserUrl } = await sandbox.call({ kind: 'preview', draft }, NewPreview)
    return { id, url: browserUrl }
  },
)

export const SANDBOX_TOOLS = [create, list, resume, remove, checkpoint, checkpoints, rollback, preview]
