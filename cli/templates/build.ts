import path from 'node:path'
import { type Command, InvalidArgumentError } from 'commander'
import { Catnap, type Template, type TemplateSettings } from '../../sdk/index.ts'
import type { Texts } from '../commands/options.ts'
import { policyOf, type PolicyOptions, withPolicyOptions } from '../commands/policy-options.ts'
import { sourceOf, type SourceOptions, withFetchOptions } from '../commands/source-options.ts'
import { formatBytes } from '../copy/progress.ts'
import { beforeLeaving } from '../leaving.ts'
import { command, type JsonOption, print, printable } from '../output.ts'
import { addSecret, addText, addVariable, parseMiB, parseNumber } from '../values.ts'
import { describeFolder, type KindOptions, KINDS, USUAL_FILES } from './local-context.ts'

type Registries = NonNullable<TemplateSettings['registries']>

interface BuildOptions extends JsonOption, KindOptions, PolicyOptions, SourceOptions {
  name?: string
  image?: string
  exclude?: string[]
  start?: string | false
  readyPort?: number
  readyCommand?: string
  readyTimeout?: number
  tag?: string[]
  buildArg?: Texts
  target?: string
  cache: boolean
  secret?: Texts
  registry?: Registries
  insecureRegistry?: string[]
  cpus?: number
  memory?: number
  disk?: number
  builderCpus?: number
  builderMemory?: number
  region?: string
  timeout?: number
  detach?: boolean
}

function addRegistry(text: string, earlier: Registries = {}): Registries {
  const [, host, username, secret] = /^([^=]+)=([^:]+):(.+)$/.exec(text) ?? []
  if (!host)
    throw new InvalidArgumentError("Give HOST=USER:SECRET, with a secret's name, such as ghcr.io=octocat:github.")
  return { ...earlier, [host]: { username, secret } }
}

/** A build's log is what a guest has printed, so only its line breaks and tabs reach the terminal as they are. */
export function logWriter(output: NodeJS.WritableStream): (text: string) => void {
  return (text) => void output.write(text.replaceAll(/\p{Cc}\[[0-9;]*m/gu, '').replaceAll(/[^\n\r\t]+/g, printable))
}

function originOf(folder: string | undefined, options: BuildOptions): Omit<TemplateSettings, 'name'> {
  const { image } = options
  const remote = sourceOf(options)
  const [kind = 'dockerfile', another] = KINDS.filter((each) => options[each])
  if (another || (image && options[kind]))
    throw new InvalidArgumentError('Give one of --dockerfile, --devcontainer, --compose and --image.')
  if ([image, remote, folder].filter(Boolean).length > 1)
    throw new InvalidArgumentError('Give one of a folder, --git, --tarball and --image.')
  if (image) return { image }
  if (remote) {
    const given = options[kind]
    return { [kind]: { path: typeof given === 'string' ? given : USUAL_FILES[kind][0] }, context: remote }
  }
  const { settings, file, bytes } = describeFolder(folder ?? '.', options)
  if (!options.json) console.error(`catnap: Building from ${printable(file)}, with ${formatBytes(bytes)} of context.`)
  return settings
}

function nameFor(folder: string, { image, git, tarball }: BuildOptions): string {
  const last = (image ?? git ?? tarball ?? path.resolve(folder)).replace(/\/+$/, '').replace(/^.*\//, '')
  return last
    .replace(/([:@?].*|\.git|\.t(ar)?(\.?\w+)?)$/, '')
    .toLowerCase()
    .replaceAll(/[^a-z0-9]+/g, '-')
    .replace(/^-/, '')
    .slice(0, 63)
}

export function printVersion(options: JsonOption, template: Template): void {
  print(options, template, `${template.name}:${template.version}`)
}

async function build(folder: string | undefined, options: BuildOptions): Promise<void> {
  const { name = nameFor(folder ?? '.', options), start, registry = {}, insecureRegistry = [] } = options
  const insecure = insecureRegistry.map((host) => [host, { ...registry[host], insecure: true }])
  const { templates } = new Catnap()
  const begun = await templates.begin({
    name,
    ...originOf(folder, options),
    start: start === false ? null : start,
    readyPort: options.readyPort,
    readyCommand: options.readyCommand,
    readyTimeoutSeconds: options.readyTimeout,
    tags: options.tag,
    buildArgs: options.buildArg,
    target: options.target,
    noCache: !options.cache,
    secrets: options.secret,
    registries: { ...registry, ...Object.fromEntries(insecure) },
    network: policyOf(options),
    vcpus: options.cpus,
    memoryMiB: options.memory,
    diskMiB: options.disk,
    builder: { vcpus: options.builderCpus, memoryMiB: options.builderMemory },
    region: options.region,
    timeoutSeconds: options.timeout,
  })
  if (options.detach) return printVersion(options, begun)
  using _canceller = beforeLeaving(() => templates.delete(begun.id))
  printVersion(options, await templates.wait(begun.id, { onLog: options.json ? undefined : logWriter(process.stderr) }))
}

export function addBuildCommand(parent: Command): void {
  const description = "build a new version from a folder's Dockerfile, devcontainer.json or Compose file, and print it"
  withFetchOptions(withPolicyOptions(command(parent, 'build [folder]', description)))
    .option('--name <name>', "by default the folder's, the image's or the repository's")
    .option('-f, --dockerfile [file]', 'build from a Dockerfile')
    .option('--devcontainer [file]', 'build from a devcontainer.json')
    .option('--compose [file]', 'build from a Compose file')
    .option('--image <reference>', 'take an image as it is')
    .option('--exclude <pattern>', 'leave files out of the upload; repeatable', addText)
    .option(
      '--start <command>',
      "what each sandbox begins with running; by default the image's own, if it serves a port",
    )
    .option('--no-start', 'start nothing')
    .option('--ready-port <port>', 'it is ready once this port is listened on', parseNumber)
    .option('--ready-command <command>', 'it is ready once this succeeds')
    .option('--ready-timeout <seconds>', 'how long it may take to get ready', parseNumber)
    .option('-t, --tag <tag>', 'a tag to move to it, in place of latest; repeatable', addText)
    .option('--build-arg <NAME=value>', 'a value for an ARG; repeatable', addVariable)
    .option('--target <stage>', 'the stage to stop at')
    .option('--no-cache', 'run every step, and pull every image, afresh')
    .option(
      '--secret <NAME=secret>',
      "a secret's placeholder, for RUN --mount=type=secret,id=NAME; repeatable",
      addSecret,
    )
    .option('--registry <host=user:secret>', 'sign in to a registry with a secret; repeatable', addRegistry)
    .option('--insecure-registry <host>', 'allow plain HTTP and any certificate there; repeatable', addText)
    .option('--cpus <n>', "its sandboxes' vCPUs, unless they say otherwise", parseNumber)
    .option('--memory <size>', 'their memory', parseMiB)
    .option('--disk <size>', 'their disk', parseMiB)
    .option('--builder-cpus <n>', "the builder's vCPUs (default: 2)", parseNumber)
    .option('--builder-memory <size>', "the builder's memory (default: 2g)", parseMiB)
    .option('--region <name>', 'the region of the builder')
    .option('--timeout <seconds>', 'give the build up after this long', parseNumber)
    .option('--detach', 'do not wait for its end')
    .action(build)
}
