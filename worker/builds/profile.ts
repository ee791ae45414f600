// What an image says of itself, at /.catnap/template.json. guest/template/ reads it.
import { z } from 'zod'
import type { Cmd } from '../../protocol/exec.ts'
import type { GuestCommand, GuestPlan } from '../../protocol/guest.ts'
import type { BuildTemplate } from '../../protocol/templates.ts'
import { programOf } from '../relay/commands.ts'
import { BuildFailure } from './order.ts'

/** Marks an image that descends from catnap/base, whose steps run as root and whose sandboxes' commands do not. */
export const BASE_LABEL = 'dev.catnap.base'

export interface Profile {
  format: 1
  user: string
  workdir?: string
  env?: Record<string, string>
  keepsRun?: boolean
  services: GuestPlan['services']
  ready: { ports: number[]; command?: GuestCommand; timeoutMs: number }
}

const Words = z.array(z.string()).nullish()

const ImageConfig = z.object({
  architecture: z.string().optional(),
  os: z.string().optional(),
  config: z
    .object({
      User: z.string().optional(),
      WorkingDir: z.string().optional(),
      Env: Words,
      Entrypoint: Words,
      Cmd: Words,
      ExposedPorts: z.record(z.string(), z.unknown()).nullish(),
      Labels: z.record(z.string(), z.string()).nullish(),
      Healthcheck: z.object({ Test: Words }).nullish(),
    })
    .nullish(),
})

export interface Image {
  id: string
  user: string
  workdir?: string
  env: Record<string, string>
  labels: Record<string, string>
  command: string[]
  ports: number[]
  healthCheck?: Cmd
}

/** Takes what `buildah inspect` prints. */
export function parseImage(inspection: string): Image {
  const { FromImageID: id, Config } = z
    .object({ FromImageID: z.string(), Config: z.string() })
    .parse(JSON.parse(inspection))
  const { architecture, os, config } = ImageConfig.parse(JSON.parse(Config))
  const platform = `${os || 'linux'}/${architecture || 'amd64'}`
  if (platform !== 'linux/amd64') throw new BuildFailure(`The image is for ${platform}, and sandboxes run linux/amd64.`)
  const { User, WorkingDir, Env, Entrypoint, Cmd, ExposedPorts, Labels, Healthcheck } = config ?? {}
  const labels = Labels ?? {}
  const [kind, ...check] = Healthcheck?.Test ?? []
  return {
    id,
    user: User || (BASE_LABEL in labels ? 'user' : 'root'),
    // Tools write "/" for an image that names none, where the user's home is the better place.
    workdir: WorkingDir === '/' ? undefined : WorkingDir || undefined,
    env: Object.fromEntries(
      (Env ?? []).filter((entry) => entry.includes('=')).map((entry) => entry.split(/=(.*)/s, 2)),
    ),
    labels,
    command: [...(Entrypoint ?? []), ...(Cmd ?? [])],
    ports: Object.keys(ExposedPorts ?? {}).flatMap((port) => (/^\d+(\/tcp)?$/.test(port) ? Number.parseInt(port) : [])),
    healthCheck: kind === 'CMD' ? check : kind === 'CMD-SHELL' ? check.join(' ') : undefined,
  }
}

/** Without `start`, an image's own command runs only if something says what it serves: many have a shell there. */
function startOf(
  image: Image,
  { start, readyPort, readyCommand }: BuildTemplate,
): { cmds: Cmd[]; ports: number[]; check?: Cmd } {
  const asked = { ports: readyPort ? [readyPort] : [], check: readyCommand }
  if (start !== undefined) return { cmds: start === null ? [] : [start], ...asked }
  if (readyPort || readyCommand) {
    if (image.command.length > 0) return { cmds: [image.command], ...asked }
    throw new BuildFailure(
      'The template has a readiness check and nothing to start. Give it `start`, or the image a CMD.',
    )
  }
  const serves = image.command.length > 0 && image.ports.length > 0
  return serves ? { cmds: [image.command], ports: image.ports, check: image.healthCheck } : { cmds: [], ports: [] }
}

/** `ownStarts` take the place of the image's command. */
export function profileOf(image: Image, build: BuildTemplate, ownStarts: Cmd[] = []): Profile {
  const { user, workdir, env } = image
  const [own] = build.start === undefined ? ownStarts : []
  const { cmds, ports, check } = startOf(image, own ? { ...build, start: own } : build)
  // Named, so that a sandbox's workspace does not move it.
  const cwd = workdir ?? (BASE_LABEL in image.labels ? '~' : '/')
  const services = (own ? ownStarts : cmds).map((cmd, index) => ({
    name: index === 0 ? 'start' : `start-${index + 1}`,
    command: { ...programOf(cmd), cwd },
    port: index === 0 && ports.length === 1 ? (ports[0] ?? 0) : 0,
    restart: 'on-failure',
  }))
  const ready = {
    ports,
    command: check ? { ...programOf(check), cwd } : undefined,
    timeoutMs: build.readyTimeoutSeconds * 1000,
  }
  return { format: 1, user, workdir, env, keepsRun: true, services, ready }
}
