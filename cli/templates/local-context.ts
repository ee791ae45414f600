// What a local folder gives a build: its definition, and an archive of its files.
import fs from 'node:fs'
import path from 'node:path'
import { Readable } from 'node:stream'
import zlib from 'node:zlib'
import dockerignore from '@balena/dockerignore'
import { InvalidArgumentError } from 'commander'
import { messageOf } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { TemplateSettings } from '../../sdk/index.ts'
import { packFolder } from '../copy/folders.ts'
import { readText } from '../text-files.ts'

export const USUAL_FILES = {
  dockerfile: ['Dockerfile', 'Containerfile'],
  devcontainer: ['.devcontainer/devcontainer.json', '.devcontainer.json'],
  compose: ['compose.yaml', 'compose.yml', 'docker-compose.yaml', 'docker-compose.yml'],
}
export type Kind = keyof typeof USUAL_FILES
export const KINDS: Kind[] = ['dockerfile', 'devcontainer', 'compose']

/** A flag without a file is `true`. */
export type KindOptions = Partial<Record<Kind, string | true>>

function read(file: string): string {
  try {
    return readText(file, LIMITS.definitionBytes)
  } catch (cause) {
    throw new Error(`${file} cannot be used: ${messageOf(cause)}`, { cause })
  }
}

function findDefinition(folder: string, options: KindOptions): { kind: Kind; file: string } {
  const asked = KINDS.filter((kind) => options[kind])
  const candidates = (asked.length > 0 ? asked : KINDS).flatMap((kind) => {
    const given = options[kind]
    const files = typeof given === 'string' ? [given] : USUAL_FILES[kind].map((name) => path.join(folder, name))
    return files.map((file) => ({ kind, file }))
  })
  const found = candidates.find(({ file }) => fs.existsSync(file))
  if (found) return found
  throw new InvalidArgumentError(
    `There is nothing to build from: no ${candidates.map(({ file }) => file).join(', no ')}.`,
  )
}

/** What is ignored never leaves this machine. A folder that an exception may reach into is still looked through. */
function ignoring(rules: string): (relative: string, isFolder: boolean) => boolean {
  const lines = rules.split(/\r\n?|\n/)
  const matcher = dockerignore.default({ ignorecase: false }).add(lines)
  const exceptions = lines.flatMap((line) => /^\s*!\s*(?:\.?\/)*([^*?[\\]*)/.exec(line)?.[1]?.trimEnd() ?? [])
  const mayHoldException = (folder: string): boolean =>
    exceptions.some((start) => start.startsWith(`${folder}/`) || folder.startsWith(start))
  return (relative, isFolder) => !matcher.ignores(relative) || (isFolder && mayHoldException(relative))
}

async function* compressed(archive: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  yield* Readable.from(archive).compose(zlib.createGzip({ level: 1 }))
}

export function describeFolder(
  folder: string,
  options: KindOptions & { exclude?: string[] },
): { settings: Pick<TemplateSettings, Kind | 'context'>; file: string; bytes: number } {
  if (!fs.statSync(folder, { throwIfNoEntry: false })?.isDirectory())
    throw new InvalidArgumentError(`${folder} is not a folder.`)
  const { kind, file } = findDefinition(folder, options)
  const relative = path.relative(folder, file)
  const isOutside = relative.startsWith('../')
  if (isOutside && kind !== 'dockerfile') throw new InvalidArgumentError(`${file} must be inside the folder ${folder}.`)
  const text = read(file)
  const ignoreFile = [`${file}.dockerignore`, path.join(folder, '.dockerignore')].find((each) => fs.existsSync(each))
  const isWanted = kind === 'dockerfile' && ignoreFile ? ignoring(read(ignoreFile)) : () => true
  // The builder applies the rules once more, and must not apply others.
  const isOverridden = (name: string): boolean =>
    kind === 'dockerfile' && name === '.dockerignore' && ignoreFile === `${file}.dockerignore`
  const { archive, bytes } = packFolder(
    folder,
    options.exclude,
    (name, isFolder) => !isOverridden(name) && isWanted(name, isFolder),
  )
  return {
    settings: { [kind]: kind === 'dockerfile' ? text : { path: relative }, context: { archive: compressed(archive) } },
    file,
    bytes,
  }
}
