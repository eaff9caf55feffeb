from google.protobuf.descriptor_pool import DescriptorPool

# Not the default pool: tritonclient defines package `inference` there, and a name can be taken
# only once.
DESCRIPTORS = DescriptorPool()
