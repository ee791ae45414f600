// Both ways of installing, with the system's Node. npm works from its cache, which set-up has filled.
import fs from 'node:fs'
import path from 'node:path'
import { expect, test } from 'vitest'
import { runProgram } from '../e2e/clients.ts'
import { newFolder, ROOT } from '../folders.ts'
import { blockWith, fill } from '../manual/blocks.ts'
import { startShell } from '../manual/shell.ts'
import { compileAgainstSdk, copySources, pack, run } from '../packing.ts'

const SHARED = process.env.CATNAP_CACHE

/** An empty folder, and a cache that has only what would need the internet. */
function newcomer() {
  const scratch = newFolder()
  const [project, cache] = ['a project', 'cache'].map((name) => path.join(scratch, name))
  for (const folder of [project, cache]) fs.mkdirSync(folder)
  for (const name of fs.globSync(['node', 'go', 'go-build', 'image-*'], { cwd: SHARED }))
    fs.symlinkSync(path.join(SHARED, name), path.join(cache, name))
  const PATH = process.env.PATH.split(':').filter((folder) => !folder.startsWith(SHARED) && !folder.startsWith(ROOT))
  const own = Object.entries(process.env).filter(([name]) => !/^(npm_(?!config_cache)|CATNAP_|NODE_COMPILE)/.test(name))
  const env = {
    ...Object.fromEntries(own),
    PATH: PATH.join(':'),
    CATNAP_CACHE: cache,
    CATNAP_HOME: path.join(scratch, 'home'),
    npm_config_offline: 'true',
  }
  return { scratch, project, cache, env, shell: (script) => runProgram('bash', ['-ec', script], { cwd: project, env }) }
}

const DEMONSTRATED = { status: 0, stdout: expect.stringMatching(/woke from frozen[^]*woke from disk/) }

test('from a packed file: the SDK comes alone, clients set up no host, and the demo runs', async () => {
  const { scratch, project, cache, shell } = newcomer()
  const installed = await shell(`echo {} >package.json; npm install ${pack(scratch).tarball}; ls node_modules`)
  expect(installed, installed.stderr).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/\ncatnap-sandbox\nzod\n$/),
  })
  expect(installed.stderr).not.toContain('EBADENGINE')
  expect(compileAgainstSdk(project)).toBe('')

  const fingerprint = 'find node_modules -printf "%p %T@\\n" | sha256sum'
  const before = await shell(fingerprint)
  const racing = await Promise.all([shell('npx catnap --help'), shell('npx catnap demo --help')])
  expect(racing).toMatchObject(racing.map(() => ({ status: 0, stdout: expect.stringMatching(/^Usage: catnap/) })))
  expect(racing.filter(({ stderr }) => stderr.includes('installing npm packages'))).toHaveLength(1)
  expect(fs.globSync(['agent-*', 'native-*', 'packages/*/dist/{guest.json,worker}'], { cwd: cache })).toEqual([])
  const relative = await shell(
    'echo "cmd: [" >run.yaml; CATNAP_URL=http://127.0.0.1 CATNAP_API_KEY=key npx catnap run start run.yaml',
  )
  expect(relative.stderr).toMatch(/^catnap: .*run\.yaml.*line \d/m)

  const demo = await shell('npx catnap demo --accelerator tcg')
  expect(demo, demo.stderr).toMatchObject(DEMONSTRATED)
  expect((await shell(fingerprint)).stdout).toBe(before.stdout)
})

function repositoryIn(scratch) {
  const folder = path.join(scratch, 'repository')
  copySources(folder)
  run(folder, [
    'sh',
    '-ec',
    'git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm all',
  ])
  return `file://${folder}`
}

test("from git: the README's first screen works as it is written", async () => {
  const { scratch, project, env, shell } = newcomer()
  fs.writeFileSync(path.join(project, 'package.json'), '{}')
  fs.writeFileSync(path.join(project, 'example.mjs'), blockWith('README.md', 'answer.py'))
  const commands = fill(blockWith('README.md', 'npm install'), { URL: repositoryIn(scratch) })
  const terminal = startShell(commands, { cwd: project, env })
  await terminal.shows(/woke from frozen[^]*woke from disk[^]*catnap is ready/)
  expect(await shell('node example.mjs')).toMatchObject({ status: 0, stdout: '42\n\n' })
  expect(compileAgainstSdk(project)).toBe('')
  await terminal.interrupt()
})

test('from git, globally: the doctor sets up a host, and boots a guest', async () => {
  const { scratch, shell } = newcomer()
  const doctor = await shell(
    `npm install -g --prefix here git+${repositoryIn(scratch)}; here/bin/catnap doctor --accelerator tcg`,
  )
  expect(doctor, doctor.stdout + doctor.stderr).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('building the guest agent'),
  })
})
