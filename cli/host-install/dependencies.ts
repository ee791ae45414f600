// The npm packages that hostd needs, wherever the installer has put them.
import fs from 'node:fs'
import { isBuiltin } from 'node:module'
import path from 'node:path'
import { z } from 'zod'

const Names = z.record(z.string(), z.string()).default({})
const Manifest = z.object({ dependencies: Names, optionalDependencies: Names, peerDependencies: Names })
const IMPORT = /^(?:import|import .* from|export .* from|\} from) '((?:@[\w.-]+\/)?\w[\w.:-]*)[^']*'/gm

function locate(name: string, from: string): string | null {
  const folder = path.join(from, 'node_modules', name)
  if (fs.existsSync(path.join(folder, 'package.json'))) return fs.realpathSync(folder)
  return from === '/' ? null : locate(name, path.dirname(from))
}

function importedBy(files: string[]): Set<string> {
  const names = files.flatMap((file) => Array.from(fs.readFileSync(file, 'utf8').matchAll(IMPORT), ([, name]) => name))
  return new Set(names.filter((name) => name !== undefined).filter((name) => !isBuiltin(name)))
}

/** Each package's folder, by the place below a release at which Node will find it. */
export function packagesFor(root: string, sources: string[]): Map<string, string> {
  const places = new Map<string, string>()
  const add = (name: string, from: string, dependent: string, isOptional: boolean): void => {
    const folder = locate(name, from)
    if (!folder && isOptional) return
    if (!folder) throw new Error(`The package ${name} is not installed. Run \`npm run setup\`.`)
    const shared = path.join('node_modules', name)
    const place = (places.get(shared) ?? folder) === folder ? shared : path.join(dependent, shared)
    if (places.has(place)) return
    places.set(place, folder)
    waiting.push(place)
  }
  const waiting: string[] = []
  for (const name of importedBy(sources)) add(name, root, '', false)
  for (const place of waiting) {
    const folder = places.get(place) ?? ''
    const manifest = Manifest.parse(JSON.parse(fs.readFileSync(path.join(folder, 'package.json'), 'utf8')))
    const optional = { ...manifest.optionalDependencies, ...manifest.peerDependencies }
    for (const name of Object.keys({ ...manifest.dependencies, ...optional }))
      add(name, folder, place, name in optional)
  }
  return places
}
