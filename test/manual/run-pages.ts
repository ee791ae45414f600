// The pages about runs, and what starts them.
import { expect } from 'vitest'
import { deliver, ended, pullRequest, SECRET } from '../e2e/runs.ts'
import { appKey, outside, storeGitHubToken } from './outside.ts'

const answering = (json) => `import os\nopen(os.environ["CATNAP_OUTPUT"], "w").write('${json}')\n`

export default {
  'docs/runs.md': {
    async 'runs.run'(reader, text) {
      await Promise.all([outside(reader, { 'agent.py': answering('{"fixed": true}') }), storeGitHubToken(reader)])
      await reader.js(text)
      expect(reader.printed, reader.scope.run.stateReason).toBe('succeeded { fixed: true } []\n')
    },
    async 'run.yaml'(reader, text) {
      reader.write({ 'run.yaml': 'cmd: cp $CATNAP_INPUT $CATNAP_OUTPUT\ninput: { task: Sweep. }\n' })
      expect(await reader.sh(text, { RUN: reader.scope.run.id })).toMatch(/Sweep\.[^]*agent\.py/)
    },
    async CATNAP_SOCKET({ catnap: { runs } }, text) {
      const { id, state } = await runs.run({ cmd: 'python3 agent.py', files: { 'agent.py': text } })
      expect([state, await Array.fromAsync(runs.trace(id))]).toEqual([
        'succeeded',
        expect.arrayContaining([expect.objectContaining({ type: 'agent.tool', name: 'search' })]),
      ])
    },
  },

  'docs/guardrails.md': {
    async allowedTools(reader, text) {
      const agent = `fs.writeFileSync(process.env.CATNAP_OUTPUT, '{"verdict": "fine"}')`
      const files = { 'package.json': '{"scripts": {"test": "true"}}', '.npmrc': 'update-notifier=false' }
      reader.write({
        'run.yaml': `cmd: ${JSON.stringify(['node', '-e', agent])}\nfiles: ${JSON.stringify(files)}\n${text}`,
      })
      expect(await reader.sh('catnap run start run.yaml')).toContain('fine')
    },
  },

  'docs/triggers.md': {
    async 'triggers.create'(reader, text) {
      const [{ sha }] = await Promise.all([outside(reader), storeGitHubToken(reader)])
      reader.env.WEBHOOK_SECRET = SECRET
      const opened = pullRequest('opened', { url: 'https://github.com/acme/app.git', sha })
      const { body } = await deliver(reader.platform, await reader.js(text), opened)
      expect(await ended(reader, body.runId)).toMatchObject({
        state: 'succeeded',
        log: expect.stringContaining('Ran 1 test'),
      })
    },
  },

  'docs/simulations.md': {
    async 'variants:'(reader, text) {
      await reader.catnap.recordings.set('crm', { log: { version: '1.2', entries: [] } })
      reader.write({
        'scenario.yaml': text,
        'agent.py': answering('{"refunded": true}'),
        'score.py': 'print(1)',
        'today.txt': 'Help.',
        'new.txt': 'Help more.',
      })
      expect(await reader.sh('catnap simulate scenario.yaml --repeats 1')).toMatch(/^today +1\/1 .*\nnew +1\/1 /m)
    },
  },

  'examples/README.md': {
    async 'npm start'(reader, text) {
      const [first, second, ...rest] = text.split('\n')
      reader.link('package.json', 'bin', 'setup', 'examples')
      // The page starts a platform itself, which gets the home and the port of the one that stands aside.
      await reader.platform.stop()
      const terminals = [reader.start(first), reader.start(second)]
      reader.atEnd.defer(async () => {
        for (const terminal of terminals) await terminal.interrupt()
        await reader.platform.start()
      })
      await terminals[0].shows(/catnap is ready/)
      await terminals[1].shows(/listens on port/)
      expect(await reader.start(rest.join('\n')).ends(1)).toMatch(/^careful +6\/6 [^]*eager is unsafe/m)
      reader.variables = rest.find((line) => line.startsWith('export'))
    },
    async 'trigger create'(reader, text) {
      reader.write({ 'app.pem': appKey() })
      expect(await reader.sh(`${reader.variables}\n${text}`)).toMatch(/^http:\S+\n$/m)
    },
  },
}
