"""The image that a job runs on.

Our own      context (its files and tag), built by engines or codebuild, kept in the registry
AWS's stock  stock (what it has), and the bundle of wheels and native modules that an archive adds
"""
