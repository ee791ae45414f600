// A release is all that hostd runs from: its code, its packages and a Node. Nothing in it changes, so the package that
// it was copied from can be replaced or removed under a running hostd.
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { z } from 'zod'
import packageJson from '../../package.json' with { type: 'json' }
import { inPackage } from '../paths.ts'
import { toJsonText } from '../whole-files.ts'
import { installAssets, keepOnlyAssets, readGuestFiles } from './assets.ts'
import { packagesFor } from './dependencies.ts'
import { PATHS, type Target } from './layout.ts'
import { buildWhole, copyFile, filesIn } from './trees.ts'

const CODE = ['hostd', 'protocol']
/** For building the images of built-in templates at their first use. */
const RECIPES = ['setup', 'guest/image']

type Contents = [name: string, source: string][]

function contentsOf(name: string, folder: string): Contents {
  return filesIn(folder).map((file) => [path.join(name, file), path.join(folder, file)])
}

/** A Node that is not the system's finds its libraries in ../lib. */
function nodeContents(): Contents {
  const libraries = path.resolve(process.execPath, '../../lib')
  const { sharedObjects } = z.object({ sharedObjects: z.array(z.string()) }).parse(process.report.getReport())
  const own = sharedObjects.filter((file) => libraries !== '/usr/lib' && path.resolve(file, '..') === libraries)
  return [
    ['bin/node', process.execPath],
    ...own.toSorted().map((file): Contents[0] => [`lib/${path.basename(file)}`, file]),
  ]
}

/** Returns its name. The same package gives the same name, and is copied once. */
export function installRelease(target: Target): string {
  const guestFiles = readGuestFiles()
  const code = CODE.flatMap((name) => contentsOf(name, inPackage(name)))
  const scripts = code.map(([, source]) => source).filter((source) => source.endsWith('.ts'))
  const contents: Contents = [
    ['package.json', inPackage('package.json')],
    ...code,
    ...RECIPES.flatMap((name) => contentsOf(name, inPackage(name))),
    ...[...packagesFor(inPackage('.'), scripts)].flatMap(([place, folder]) => contentsOf(place, folder)),
  ]
  const hash = createHash('sha256').update(JSON.stringify([process.versions, { ...guestFiles, templateProgram: [] }]))
  for (const [name, source] of contents) hash.update(`\0${name}\0`).update(fs.readFileSync(source))
  const release = `${packageJson.version}-${hash.digest('hex').slice(0, 12)}`

  const folder = path.join(PATHS.releases, release)
  const installed = installAssets(target, guestFiles, folder)
  buildWhole(target.at(folder), (draft) => {
    for (const [name, source] of [...contents, ...nodeContents()]) copyFile(source, path.join(draft, name))
    fs.writeFileSync(path.join(draft, 'guest.json'), toJsonText(installed))
  })
  return release
}

export function programOf(target: Target, release: string): [string, string] {
  return [target.at(PATHS.releases, release, 'bin/node'), target.at(PATHS.releases, release, 'hostd/main.ts')]
}

export function releaseAt(target: Target, link: 'current' | 'previous'): string | null {
  return fs.existsSync(target.at(PATHS[link])) ? path.basename(fs.readlinkSync(target.at(PATHS[link]))) : null
}

export function point(target: Target, link: 'current' | 'previous', release: string): void {
  const draft = `${target.at(PATHS[link])}.new`
  fs.rmSync(draft, { force: true })
  fs.symlinkSync(path.join('releases', release), draft)
  fs.renameSync(draft, target.at(PATHS[link]))
}

/** Keeps the current release and the previous one. Call it only once hostd runs from the first. */
export function removeOldReleases(target: Target): void {
  const kept = [releaseAt(target, 'current'), releaseAt(target, 'previous')].filter((name) => name !== null)
  for (const name of fs.readdirSync(target.at(PATHS.releases)))
    if (!kept.includes(name)) fs.rmSync(target.at(PATHS.releases, name), { recursive: true })
  keepOnlyAssets(
    target,
    kept.map((name) => readGuestFiles(target.at(PATHS.releases, name, 'guest.json'))),
  )
}
