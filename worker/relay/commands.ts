// From what users ask for to what the guest agent is told.
import type { Cmd } from '../../protocol/exec.ts'
import type { GuestCall, GuestCommand, GuestPlan } from '../../protocol/guest.ts'
import { newId } from '../../protocol/ids.ts'
import { DEFAULT_WINDOW, type SendSignal, type StartProcess } from '../../protocol/processes.ts'
import { placeholderOf } from '../../protocol/secrets.ts'
import type { NamedService } from '../../protocol/services.ts'
import { signalNumber } from '../../protocol/signals.ts'
import type { RecordStore } from '../sandboxes/record.ts'

export interface GuestOrder {
  request: GuestCall
  body?: { text?: string; data?: string }
  /** Of a successful reply; by default 200. */
  status?: number
  /** Given if the caller means a process of this generation and of no other. */
  generation?: number
}

export function toMs(seconds: number | undefined): number | undefined {
  return seconds === undefined ? undefined : Math.ceil(seconds * 1000)
}

export function programOf(cmd: Cmd | undefined): Pick<GuestCommand, 'script' | 'argv'> {
  return Array.isArray(cmd) ? { argv: cmd } : { script: cmd }
}

export function toRun(
  op: 'exec' | 'start',
  settings: StartProcess & Pick<GuestCommand, 'note'>,
  id = newId('process'),
): GuestOrder {
  const { cmd, cwd, env, user, stdin, timeoutSeconds, pty, keepAwake, foreground, note } = settings
  const command = {
    ...programOf(cmd),
    id,
    cwd,
    env,
    user,
    keepAwake,
    foreground,
    note,
    timeoutMs: toMs(timeoutSeconds),
    pty: pty === true ? DEFAULT_WINDOW : pty || undefined,
    openInput: op === 'start' && stdin === undefined,
  }
  return { request: { op, command }, body: { text: stdin }, status: op === 'start' ? 201 : 200 }
}

export function toSignal(id: string, { signal, tree }: SendSignal): GuestOrder {
  return { request: { op: 'signal', id, signal: signalNumber(signal) ?? 0, tree } }
}

function toService({ name, cmd, cwd, user, port, restart = true }: NamedService): GuestPlan['services'][number] {
  const policy = restart === true ? 'on-failure' : restart || 'never'
  return { name, command: { ...programOf(cmd), cwd, user }, port: port ?? 0, restart: policy }
}

/** Adds what the sandbox's settings decide, as they are when the call is sent. */
export async function withSettings(store: RecordStore, request: GuestCall): Promise<GuestCall> {
  const { id, version, settings, volumes, drives } = store.record
  const { sudo } = settings
  if ('target' in request) return { ...request, target: { ...request.target, sudo } }
  const placeholders = Object.fromEntries(
    Object.entries(settings.secrets).map(([variable, name]) => [variable, placeholderOf(name)]),
  )
  const variables = async (): Promise<Record<string, string>> => ({
    CATNAP_SANDBOX_ID: id,
    ...(await store.env()),
    ...placeholders,
  })
  // A command can go without sudo where its sandbox has it, and never the other way round.
  const completed = async <Command extends GuestCommand>(command: Command): Promise<Command> => ({
    ...command,
    sudo: sudo && command.sudo !== false,
    env: { ...(await variables()), ...command.env },
  })
  switch (request.op) {
    case 'exec':
    case 'start':
      return { ...request, command: await completed(request.command) }
    case 'startRun': {
      const mounts = [...volumes, ...drives].map(({ path }) => path)
      return { ...request, command: await completed(request.command), watch: { ...request.watch, mounts } }
    }
    case 'runCode':
    case 'startCode':
    case 'resetContext':
      return { ...request, cell: { ...request.cell, sudo, env: { ...(await variables()), ...request.cell.env } } }
    case 'listServices':
    case 'getService':
    case 'restartService':
    case 'awaitService':
      return { ...request, plan: { version, sudo, env: await variables(), services: settings.services.map(toService) } }
    default:
      return request
  }
}
