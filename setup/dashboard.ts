import fs from 'node:fs'
import path from 'node:path'
import { hashSources, refresh } from './artifacts.ts'
import { progress, projectRoot } from './shell.ts'

const FOLDER = path.join(projectRoot, 'dist/dashboard')
const TYPES: Record<string, string> = {
  '.js': 'text/javascript; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.svg': 'image/svg+xml',
}

/** One module with all of the dashboard's files, which the Worker's bundle takes in. See worker/dashboard/files.d.ts. */
export async function bundleDashboard(): Promise<void> {
  const key = hashSources(['{dashboard,sdk,protocol}/**/*', 'package*.json', 'setup/dashboard.ts'])
  await refresh('dist/dashboard.stamp', key, async () => {
    progress('bundling the dashboard')
    // Imported late: on a fresh clone it is installed only by an earlier step.
    const { build } = await import('esbuild')
    const { outputFiles } = await build({
      absWorkingDir: projectRoot,
      entryPoints: { script: 'dashboard/main.tsx', styles: 'dashboard/styles/index.css', icon: 'dashboard/icon.svg' },
      entryNames: '[name]-[hash]',
      chunkNames: 'chunk-[hash]',
      outdir: FOLDER,
      loader: { '.svg': 'copy' },
      format: 'esm',
      target: 'es2023',
      bundle: true,
      splitting: true,
      minify: true,
      write: false,
    })
    const names = outputFiles.map((file) => path.basename(file.path))
    const entry = Object.fromEntries(
      ['script', 'styles', 'icon'].map((role) => [role, names.find((name) => name.startsWith(`${role}-`))]),
    )
    const files = outputFiles.map((file, index) => [
      names[index],
      { type: TYPES[path.extname(file.path)], text: file.text },
    ])
    fs.mkdirSync(FOLDER, { recursive: true })
    fs.writeFileSync(
      path.join(FOLDER, 'files.js'),
      `export const entry = ${JSON.stringify(entry)}\nexport const files = new Map(${JSON.stringify(files)})\n`,
    )
  })
}
