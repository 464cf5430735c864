# Publishes gems that come with Ruby in the folder ARGV[0], with a compact index.
require "digest"
require "fileutils"
require "rubygems/package"

FileUtils.mkdir_p(%w[gems info].map { |folder| "#{ARGV[0]}/#{folder}" })
versions = %w[power_assert racc test-unit].map do |name|
  file = Dir["#{Gem.default_dir}/cache/#{name}-[0-9]*.gem"].first or abort "Ruby lacks #{name}"
  spec = Gem::Package.new(file).spec
  needs = spec.runtime_dependencies.map { |gem| "#{gem.name}:#{gem.requirement.as_list.join("&")}" }
  info = "---\n#{spec.version} #{needs.join(",")}|checksum:#{Digest::SHA256.file(file)}\n"
  FileUtils.cp(file, "#{ARGV[0]}/gems")
  File.write("#{ARGV[0]}/info/#{name}", info)
  "#{name} #{spec.version} #{Digest::MD5.hexdigest(info)}\n"
end
File.write("#{ARGV[0]}/versions", "---\n#{versions.join}")
