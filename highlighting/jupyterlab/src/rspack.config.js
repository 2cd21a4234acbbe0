// The default ids are hashes of absolute paths, so the build would differ from one checkout to the next.
module.exports = { optimization: { moduleIds: 'natural', chunkIds: 'natural' } };
