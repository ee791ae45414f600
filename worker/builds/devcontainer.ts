import { z } from 'zod'
import type { Cmd } from '../../protocol/exec.ts'
import type { Definition } from '../../protocol/templates.ts'
import { buildImage, inspectImage, pullImage } from './buildah.ts'
import { readFile, textOf } from './context.ts'
import { type Devcontainer, parseDevcontainer, type Scope, substitute } from './devcontainer-file.ts'
import { buildDockerfile } from './from-dockerfile.ts'
import { BuildFailure, CONTEXT } from './order.ts'
import type { Image } from './profile.ts'
import type { Workshop } from './workshop.ts'

const AT_CREATION = ['onCreateCommand', 'updateContentCommand', 'postCreateCommand'] as const

function mapValues(texts: Record<string, string>, change: (text: string) => string): Record<string, string> {
  return Object.fromEntries(Object.entries(texts).map(([name, text]) => [name, change(text)]))
}

/** Images that are made for dev containers name their user in a label. */
function labelledUser({ labels }: Image): string | undefined {
  try {
    const entries = z
      .array(z.object({ remoteUser: z.string().optional() }))
      .parse([JSON.parse(labels['devcontainer.metadata'] ?? '')].flat())
    return entries.findLast(({ remoteUser }) => remoteUser)?.remoteUser
  } catch {
    // Most images have no such label.
    return undefined
  }
}

/** The folder need not exist: that of a file which was given as text does not. */
function joinPaths(folder: string, relative: string): string {
  const names: string[] = []
  for (const name of `${folder}/${relative}`.split('/')) {
    if (name === '..' && names.length > 0 && names.at(-1) !== '..') names.pop()
    else if (name !== '.' && name !== '') names.push(name)
  }
  return names.join('/')
}

async function startingImage(
  workshop: Workshop,
  { settings }: Devcontainer,
  folder: string,
  scope: Scope,
): Promise<string> {
  const { image, build, dockerFile, context } = settings
  if (image) return pullImage(workshop, substitute(image, scope))
  const file = joinPaths(folder, build.dockerfile ?? dockerFile ?? '')
  return buildDockerfile(workshop, {
    name: 'devcontainer',
    title: build.dockerfile ?? dockerFile ?? '',
    dockerfile: await readFile(workshop, file),
    context: `${CONTEXT}/${joinPaths(folder, build.context ?? context ?? '.')}`,
    args: mapValues(build.args, (text) => substitute(text, scope)),
    target: build.target,
  })
}

function expand(cmd: Cmd, scope: Scope): string[] {
  return (Array.isArray(cmd) ? cmd : ['/bin/sh', '-c', cmd]).map((word) => substitute(word, scope))
}

/** The context becomes the workspace, and the commands of a container's creation become steps, which the cache keeps. */
export async function buildDevcontainer(
  workshop: Workshop,
  definition: Definition,
  warn: (warnings: string[]) => void,
): Promise<{ image: Image; starts: Cmd[] }> {
  const { name, buildArgs: localEnv, context } = workshop.shift.order.build
  const file = parseDevcontainer(await textOf(workshop, definition))
  const { settings } = file
  warn(file.warnings)
  const unnamed = { folder: `/workspaces/${name}`, localEnv, containerEnv: {} }
  const folder = substitute(settings.workspaceFolder ?? unnamed.folder, unnamed)
  const location = typeof definition === 'string' ? '.devcontainer' : definition.path.replace(/(^|\/)[^/]*$/, '') || '.'
  const start = await inspectImage(workshop, await startingImage(workshop, file, location, { ...unnamed, folder }))

  const user = settings.remoteUser ?? labelledUser(start) ?? settings.containerUser ?? start.user
  // Both go into a Dockerfile as they are.
  if (!/^\w[\w.:-]*$/.test(user))
    throw new BuildFailure(`devcontainer.json: ${JSON.stringify(user)} is not a user's name.`)
  if (!/^\/[^"'$\\\p{Cc}]+$/u.test(folder))
    throw new BuildFailure(
      'devcontainer.json: "workspaceFolder" must be an absolute path without quotes, "$" or "\\".',
      { line: file.lineOf('workspaceFolder') },
    )
  const scope: Scope = { folder, localEnv, containerEnv: { ...start.env } }
  const own = mapValues(settings.containerEnv, (text) => substitute(text, scope))
  Object.assign(scope.containerEnv, own)
  for (const [variable, text] of Object.entries(settings.remoteEnv))
    if (text !== null) own[variable] = substitute(text, scope)

  const withEnv = ['/usr/bin/env', ...Object.entries(own).map((pair) => pair.join('='))]
  const lines = [
    { key: 'image', text: `FROM ${start.id}` },
    { key: 'remoteUser', text: `USER ${user}` },
    ...(context ? [{ key: 'workspaceFolder', text: `COPY --chown=${user} ${JSON.stringify(['.', folder])}` }] : []),
    { key: 'workspaceFolder', text: `WORKDIR "${folder}"` },
    ...AT_CREATION.flatMap((key) =>
      settings[key].map((cmd) => ({ key, text: `RUN ${JSON.stringify([...withEnv, ...expand(cmd, scope)])}` })),
    ),
  ]
  const built = await buildImage(workshop, {
    name: 'workspace',
    title: 'devcontainer.json',
    dockerfile: lines.map(({ text }) => text).join('\n'),
    context: CONTEXT,
    ignoreFile: '/dev/null',
    originOf: (line) => file.lineOf(lines[line - 1]?.key ?? ''),
  })
  const { id } = await inspectImage(workshop, built)
  const image = { ...start, id, user, workdir: folder, env: { ...start.env, ...own }, command: [] }
  return { image, starts: settings.postStartCommand.map((cmd) => expand(cmd, scope)) }
}
