// Reads a devcontainer.json, as https://containers.dev/implementors/json_reference/ defines it.
import {
  createScanner,
  findNodeAtLocation,
  getNodeValue,
  type ParseError,
  parseTree,
  printParseErrorCode,
} from 'jsonc-parser'
import { z } from 'zod'
import { messageOf } from '../../protocol/errors.ts'
import { Cmd } from '../../protocol/exec.ts'
import { EnvName, EnvValue, Path } from '../../protocol/fields.ts'
import { parseInput } from '../../protocol/parse.ts'
import { ImageReference } from '../../protocol/templates.ts'
import { cleanText } from './dockerfile.ts'
import { BuildFailure } from './order.ts'

const MAX_WARNINGS = 50
const MAX_DEPTH = 100

const Single = z.union([z.literal(''), z.tuple([]), Cmd]).transform((cmd): Cmd[] => (cmd.length > 0 ? [cmd] : []))
const Commands = z
  .union([Single, z.record(z.string(), Single).transform((named) => Object.values(named).flat())], {
    error: 'must be a command as a string or an array, or an object of those',
  })
  .refine((all) => all.length <= 16, 'may have 16 commands')
  .default([])

const Build = z.object({
  dockerfile: Path.optional(),
  context: Path.optional(),
  args: z.record(EnvName, EnvValue).default({}),
  target: z.string().optional(),
})

const Settings = z.object({
  image: z.string().optional(),
  build: Build.prefault({}),
  dockerFile: Path.optional(),
  context: Path.optional(),
  containerEnv: z.record(EnvName, EnvValue).default({}),
  remoteEnv: z.record(EnvName, EnvValue.nullable()).default({}),
  containerUser: z.string().optional(),
  remoteUser: z.string().optional(),
  workspaceFolder: z.string().optional(),
  onCreateCommand: Commands,
  updateContentCommand: Commands,
  postCreateCommand: Commands,
  postStartCommand: Commands,
})

/** They say nothing that a sandbox would do otherwise. Any port can be previewed. */
const HARMLESS = ['$schema', 'name', 'forwardPorts']

export interface Devcontainer {
  settings: z.infer<typeof Settings>
  warnings: string[]
  lineOf(key: string): number | null
}

function unsupportedKeys(json: object): string[] {
  const build = 'build' in json && json.build instanceof Object ? Object.keys(json.build) : []
  return [
    ...Object.keys(json).filter((key) => !Object.hasOwn(Settings.shape, key) && !HARMLESS.includes(key)),
    ...build.filter((key) => !Object.hasOwn(Build.shape, key)).map((key) => `build.${key}`),
  ]
}

/** The parser recurses, so this is known first. */
function depthOf(text: string): number {
  const scanner = createScanner(text, true)
  let [depth, deepest] = [0, 0]
  for (scanner.scan(); scanner.getTokenOffset() < text.length; scanner.scan()) {
    const first = text.charAt(scanner.getTokenOffset())
    if ('[{'.includes(first)) deepest = Math.max(deepest, ++depth)
    else if (']}'.includes(first)) depth = Math.max(0, depth - 1)
  }
  return deepest
}

export function parseDevcontainer(given: string): Devcontainer {
  const text = cleanText(given)
  const lineAt = (offset: number): number => text.slice(0, offset).split('\n').length
  const refuse = (problem: string, line: number | null = null): BuildFailure =>
    new BuildFailure(`devcontainer.json${line === null ? '' : `, line ${line}`}: ${problem}`, { line })
  if (depthOf(text) > MAX_DEPTH) throw refuse('it is nested too deeply.')
  const errors: ParseError[] = []
  const tree = parseTree(text, errors, { allowTrailingComma: true })
  const [first] = errors
  if (first) throw refuse(`it is not JSON with comments (${printParseErrorCode(first.error)}).`, lineAt(first.offset))
  if (tree?.type !== 'object') throw refuse('it must be an object.')
  const json: object = JSON.parse(JSON.stringify(getNodeValue(tree)))
  const lineOf = (key: string): number | null => {
    const node = findNodeAtLocation(tree, [key])
    return node ? lineAt(node.offset) : null
  }
  if ('dockerComposeFile' in json)
    throw refuse(
      '"dockerComposeFile" is not supported. Build a template from the Compose file itself.',
      lineOf('dockerComposeFile'),
    )
  let settings: Devcontainer['settings']
  try {
    settings = parseInput(Settings, json)
  } catch (error) {
    throw refuse(messageOf(error), lineOf(messageOf(error).split(/[.:]/, 1).join()))
  }
  const { image, build, dockerFile } = settings
  if (!image === !(build.dockerfile ?? dockerFile)) throw refuse('it needs one of "image" and "build.dockerfile".')
  if (image && !image.includes('${') && !ImageReference.safeParse(image).success)
    throw refuse('"image" is not the reference of an image.', lineOf('image'))
  const warnings = unsupportedKeys(json)
    .slice(0, MAX_WARNINGS)
    .map((key) => `devcontainer.json: ${JSON.stringify(key.slice(0, 100))} is not supported, and was ignored.`)
  return { settings, warnings, lineOf }
}

export interface Scope {
  folder: string
  /** Stands for the variables of the machine that a developer would open it on. */
  localEnv: Record<string, string>
  containerEnv: Record<string, string>
}

/** What is not one of the format's variables stays, since it may be the shell's. */
export function substitute(text: string, { folder, localEnv, containerEnv }: Scope): string {
  return text.replaceAll(
    /\$\{(\w+)(?::([^:}]*)(?::([^}]*))?)?\}/g,
    (whole, kind: string, name = '', otherwise = '') => {
      const variables = kind === 'containerEnv' ? containerEnv : kind === 'localEnv' || kind === 'env' ? localEnv : null
      if (variables) return Object.hasOwn(variables, name) ? String(variables[name]) : String(otherwise)
      if (/^(local|container)WorkspaceFolder$/.test(kind)) return folder
      return /^(local|container)WorkspaceFolderBasename$/.test(kind) ? folder.replace(/^.*\//, '') : whole
    },
  )
}
